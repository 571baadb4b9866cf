"""From a drafter's spec to a fresh drafter for every branch, with no memory of any other."""

import inspect
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from minispec.audit.cases import Case, drafter_cases
from minispec.audit.guard import called
from minispec.audit.verdict import Mistake, Raised, Stuck
from minispec.audit.watchdog import time_limited
from minispec.common.errors import MinispecError
from minispec.engine.api import Engine
from minispec.engine.checked import proposal
from minispec.engine.methods import Spec, find_drafter, make_drafter, name_of, wants
from minispec.model.cache import Reader
from minispec.model.self_draft import SelfDraft, rounded_copy
from minispec.model.transformer import Transformer
from minispec.sampling import Chance

NewDrafter = Callable[[], Any]


class Maker:
    def __init__(self, spec: Spec) -> None:
        time_limited(find_drafter, spec)  # which imports its file
        self._spec = spec
        self.wants = wants(spec)

    def fresh(self, case: Case, prepare: Callable[[Any], None] = lambda drafter: None) -> NewDrafter:
        """A function that gives drafters which are all alike: newly made, and then passed to `prepare`."""

        def new() -> Any:
            drafter = self.make(case)
            if copy := copier(drafter):  # a ready-made drafter is the same object every time
                drafter = copy()
            prepare(drafter)
            return drafter

        return copier(new()) or new

    def own_vocabulary(self) -> int | None:
        """A drafter that isn't told the vocabulary shows its own by the width of its q."""
        if self.wants & {"draft", "target", "self_draft", "vocabulary"}:
            return None
        for case in drafter_cases(2):
            try:
                _, q = called(proposal, self.fresh(case)(), case.text, case.k, Chance(0))
            except Stuck:
                raise
            except Mistake:  # the audit proper meets it again, and reports it
                continue
            if q.ndim == 2 and q.shape[1] > 1:
                return int(q.shape[1])
        return None

    def makes_trees(self, engine: Engine) -> bool:
        """A class says so itself, and what a function returns has to be seen."""
        constructor = find_drafter(self._spec)
        if isinstance(constructor, type):
            return hasattr(constructor, "propose_tree")
        with suppress(MinispecError), engine.start(engine.request([0], drafter=self._spec)) as generation:
            return generation.loop.proposes_trees
        return False  # it doesn't suit this pair, or has a mistake that the small cases will report

    def make(self, case: Case) -> Any:
        offered: dict[str, Callable[[], Any]] = {
            "draft": lambda: case.draft,
            "self_draft": lambda: case.draft,
            "sampling": lambda: case.sampling,
            "vocabulary": lambda: case.target.vocabulary,
            "xp": lambda: np,
        }
        if case.transformers:
            model, draft = case.transformers
            offered |= {
                "target": lambda: Reader(model),
                "draft": lambda: Reader(draft),
                "self_draft": lambda: SelfDraft(Reader(model), rounded_copy(model)),
            }
        try:
            return time_limited(make_drafter, self._spec, offered)
        except MinispecError as error:
            raise Raised(str(error).removeprefix(f"{name_of(self._spec)} ")) from error.__cause__


def copier(drafter: Any) -> NewDrafter | None:
    """Copying is quicker than making. None if a copy would fail, or would share variables with the original."""
    if not inspect.ismethod(drafter.propose):
        return None
    # Weights never change. A copied generator would repeat itself on every branch, and pass for no randomness at all.
    attributes = list(getattr(drafter, "__dict__", {}).values())
    attributes += [each.model for each in attributes if isinstance(each, Reader | SelfDraft)]
    kinds = Transformer | np.random.Generator | np.random.RandomState | random.Random | Chance
    shared: dict[int, object] = {id(each): each for each in attributes if isinstance(each, kinds)}
    shared |= {id(module): module for module in sys.modules.values()}
    try:
        deepcopy(drafter, dict(shared))
    except Exception:
        return None
    return lambda: deepcopy(drafter, dict(shared))
