"""Which audits a call asks for."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from minispec.audit.load import Maker
from minispec.audit.loop import Rule, audit_drafter, audit_rule
from minispec.audit.position import audit_auto, audit_plain
from minispec.audit.verdict import Mistake, Verdict
from minispec.audit.watchdog import time_limited, watchdog
from minispec.common.errors import MinispecError
from minispec.engine.methods import AUTO, DRAFTERS, PLAIN, RULES, TOKEN_RULE, Spec, find_rule, name_of, takes_k

BY_POSITION = {PLAIN: audit_plain, AUTO: audit_auto}


def audit(verifier: Spec = None, drafter: Spec = None) -> list[Verdict]:
    """Audit what is given, each a built-in name, `module:name` or the object. With neither, all that is built in."""
    for flag, spec, known in [("--verifier", verifier, list(RULES)), ("--drafter", drafter, list(DRAFTERS))]:
        if isinstance(spec, str) and spec not in known and ":" not in spec:
            raise MinispecError(f"{flag} must be one of {', '.join(known)}, or module:name, not {spec!r}")
    if verifier is not None and drafter is not None and not takes_k(drafter):
        raise MinispecError(f"--verifier doesn't apply to --drafter {drafter}; use --drafter model or lookup")
    everything = verifier is None and drafter is None
    rule_specs = list(RULES) if everything else [TOKEN_RULE if verifier is None else verifier]
    drafter_specs = list(DRAFTERS) if everything else [] if drafter is None else [drafter]

    with _quiet(), watchdog():
        rules: dict[str, Rule] = {}
        for spec in rule_specs:
            with _naming(name_of(spec)):
                rules[name_of(spec)] = time_limited(find_rule, spec)
        verdicts = []
        if everything or verifier is not None:
            verdicts += [_audit_rule(name, rule) for name, rule in rules.items()]
        return verdicts + [verdict for spec in drafter_specs for verdict in _audit_drafter(spec, rules)]


def _audit_rule(name: str, rule: Rule) -> Verdict:
    with _naming(name):
        return audit_rule(f"rule {name}", rule)


def _audit_drafter(spec: Spec, rules: dict[str, Rule]) -> Iterator[Verdict]:
    name = name_of(spec)
    if not takes_k(spec):
        with _naming(f"--drafter {name}"):
            yield BY_POSITION[name]()
        return
    for rule_name, rule in rules.items():
        with _naming(name, rule_name):
            yield audit_drafter(f"drafter {name}, rule {rule_name}", rule, Maker(spec))


@contextmanager
def _naming(name: str, rule_name: str | None = None) -> Iterator[None]:
    """Turn a mistake into an error that begins with the name of the code that made it."""
    try:
        yield
    except Mistake as mistake:
        raise MinispecError(f"{rule_name if mistake.by_rule and rule_name else name} {mistake}") from mistake.__cause__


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
