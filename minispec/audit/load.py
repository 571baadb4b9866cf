"""From `module:name` to a learner's rule, or to a way of making their drafter afresh."""

import importlib
import inspect
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from operator import attrgetter
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from minispec.audit.cases import Case, drafter_cases
from minispec.audit.guard import Mistake, called, described, proposal
from minispec.common.errors import MinispecError
from minispec.sampling import Chance

VOCABULARY = 3  # for a drafter that leaves the choice to the audit

# What a drafter's constructor may ask for, by the name of its parameter.
ALIASES = {
    "draft": ("draft", "model", "draft_model"),
    "sampling": ("sampling",),
    "vocabulary": ("vocabulary", "vocabulary_size", "vocab", "vocab_size", "n_vocab", "V"),
}


def load_rule(spec: str) -> Callable[..., Any]:
    rule = _load(spec)
    try:
        inspect.signature(rule).bind("p", "q", "guesses", "chance")
    except (TypeError, ValueError):
        raise MinispecError(f"{spec} must be a function verify(p, q, guesses, chance)") from None
    return rule


def load_drafter(spec: str) -> "Maker":
    try:
        return Maker(_load(spec))
    except Mistake as mistake:
        raise mistake.told_to(spec) from None


class Maker:
    """Makes drafters from an instance, a class, a function that returns one, or a bare `propose` function."""

    def __init__(self, source: Any) -> None:
        self._make: Callable[..., Any] = source
        if hasattr(source, "propose") and not isinstance(source, type):
            self._make = lambda: source
        elif len(parameters := _parameters(source)) == 3 and "chance" in parameters:
            self._make = lambda: SimpleNamespace(propose=source)
        self._wants: dict[str, str] = {}
        for name, parameter in _parameters(self._make).items():
            if wanted := [thing for thing, aliases in ALIASES.items() if name in aliases]:
                self._wants[name] = wanted[0]
            elif parameter.default is parameter.empty and "VAR" not in parameter.kind.name:
                raise Mistake(f"needs `{name}` to be made; the audit can supply only {', '.join(ALIASES)}")

    def fresh(self, case: Case) -> Callable[[], Any]:
        """A function that gives a drafter with no memory of any other branch."""
        first = self._new(case)
        memo: dict[int, Any] = {id(value): value for value in _fields(first) if isinstance(value, ModuleType)}
        shared = dict(memo)
        try:
            deepcopy(first, memo)
        except Exception:
            return lambda: self._new(case)
        # A copied generator would repeat itself on every branch, and so pass for no randomness at all.
        generators = np.random.Generator | np.random.RandomState | random.Random | Chance
        shared |= {id(value): value for value in memo.get(id(memo), []) if isinstance(value, generators)}
        return lambda: deepcopy(first, dict(shared))

    def vocabulary(self) -> int:
        """A drafter that isn't told the vocabulary shows its own by the width of its q."""
        if {"draft", "vocabulary"} & set(self._wants.values()):
            return VOCABULARY
        for case in drafter_cases(2):
            with suppress(Mistake):  # the audit proper meets it again, and reports it
                _, q = proposal(self.fresh(case)(), case.text, case.k, Chance(0))
                if q.ndim == 2 and q.shape[1] > 1:
                    return q.shape[1]
        return VOCABULARY

    def _new(self, case: Case) -> Any:
        things = {"draft": case.draft, "sampling": case.sampling, "vocabulary": case.target.vocabulary}
        drafter = called(self._make, **{name: things[thing] for name, thing in self._wants.items()})
        if not callable(getattr(drafter, "propose", None)):
            raise Mistake("has no method propose(self, text, k, chance)")
        return drafter


def _parameters(source: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(source).parameters)
    except (TypeError, ValueError):
        raise Mistake("must be a class or an object with a method propose(self, text, k, chance)") from None


def _fields(drafter: Any) -> list[Any]:
    return list(getattr(drafter, "__dict__", {}).values())


def _load(spec: str) -> Any:
    name, _, attribute = spec.rpartition(":")
    if not name or not attribute:
        raise MinispecError(f"{spec!r} must be module:name, such as mine:verify for `verify` in mine.py")
    try:
        module = _import(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise MinispecError(f"{name} is neither in the current folder nor an installed module") from None
        raise MinispecError(f"can't import {name}: {described(error)}") from None
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise MinispecError(f"{name} defines no `{attribute}`; check the name after the colon") from None


def _import(name: str) -> ModuleType:
    path = Path(name if name.endswith(".py") else f"{name}.py").absolute()
    if str(path.parent) not in sys.path:  # the `minispec` script, unlike `python -m`, leaves the current folder out
        sys.path.insert(0, str(path.parent))
    if not path.is_file():
        importlib.invalidate_caches()
        return importlib.import_module(name)
    # Under a name of its own, as the file may be called token.py or copy.py, which Python has loaded already.
    module = sys.modules[f"audited_{path.stem}"] = ModuleType(f"audited_{path.stem}")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
