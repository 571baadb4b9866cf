"""Which audits a call asks for."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial

from minispec.audit.cases import drafter_cases, rule_cases
from minispec.audit.guard import Mistake, RuleMistake
from minispec.audit.load import Maker, load_drafter, load_rule
from minispec.audit.position import audit_auto, audit_plain
from minispec.audit.verdict import Verdict
from minispec.audit.walk import audit_loop, labs_drafter
from minispec.common.errors import MinispecError
from minispec.draft import LookupDrafter, ModelDrafter
from minispec.engine.generation import RULES
from minispec.engine.options import DRAFTERS, VERIFIERS

BY_POSITION = {"none": audit_plain, "auto": audit_auto}
BY_CHANCE = {"model": ModelDrafter, "lookup": LookupDrafter}


def audit(verifier: str | None = None, drafter: str | None = None) -> list[Verdict]:
    """Audit what is named, each a built-in name or `module:name`. With neither, audit all that is built in."""
    for flag, name, known in [("--verifier", verifier, VERIFIERS), ("--drafter", drafter, DRAFTERS)]:
        if name is not None and name not in known and ":" not in name:
            raise MinispecError(f"{flag} must be one of {', '.join(known)}, or module:name, not {name!r}")
    if verifier is not None and drafter in BY_POSITION:
        raise MinispecError(f"--verifier doesn't apply to --drafter {drafter}; use --drafter model or lookup")
    everything = verifier is None and drafter is None
    with _quiet():
        rules = {
            name: RULES.get(name) or load_rule(name) for name in (VERIFIERS if everything else [verifier or "token"])
        }
        drafters = list(DRAFTERS) if everything else [drafter] if drafter else []
        audits: list[Callable[[], Verdict]] = []
        if everything or verifier:
            audits += [partial(_audit_rule, name, rule) for name, rule in rules.items()]
        for name in drafters:
            if name in BY_POSITION:
                audits.append(BY_POSITION[name])
            else:
                maker = Maker(BY_CHANCE[name]) if name in BY_CHANCE else load_drafter(name)
                audits += [partial(_audit_drafter, name, maker, *named_rule) for named_rule in rules.items()]
        return [run() for run in audits]


def _audit_rule(name: str, rule: Callable[..., object]) -> Verdict:
    try:
        return audit_loop(f"rule {name}", rule, labs_drafter, rule_cases())
    except Mistake as mistake:
        raise mistake.told_to(name) from None


def _audit_drafter(name: str, maker: Maker, rule_name: str, rule: Callable[..., object]) -> Verdict:
    try:
        return audit_loop(f"drafter {name}, rule {rule_name}", rule, maker.fresh, drafter_cases(maker.vocabulary()))
    except Mistake as mistake:
        raise mistake.told_to(rule_name if isinstance(mistake, RuleMistake) else name) from None


@contextmanager
def _quiet() -> Iterator[None]:
    """The audited code runs thousands of times, and what it prints or warns of would bury the verdict."""
    with (
        open(os.devnull, "w", encoding="utf-8") as sink,
        redirect_stdout(sink),
        redirect_stderr(sink),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
