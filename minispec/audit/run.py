"""Which audits a call asks for."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cache

from minispec.audit.guard import guarded
from minispec.audit.load import Maker
from minispec.audit.loop import Rule, audit_drafter, audit_rule
from minispec.audit.position import audit_auto, audit_plain, eager_to_guess
from minispec.audit.real_rounds import SETTINGS, check_drafter, check_trees, sample_rounds
from minispec.audit.rule_output import check_rule
from minispec.audit.verdict import Mistake, Verdict
from minispec.audit.walk import watching_randomness
from minispec.audit.watchdog import time_limited, watchdog
from minispec.common.errors import MinispecError
from minispec.engine.api import Engine
from minispec.engine.checked import CheckedRule
from minispec.engine.methods import AUTO, DRAFTERS, PLAIN, RULES, TOKEN_RULE, Spec, find_rule, name_of, takes_k
from minispec.engine.pair import Pair, names


def audit(verifier: Spec = None, drafter: Spec = None, pair: Pair | None = None) -> list[Verdict]:
    """Audit what is given, each a built-in name, `module:name` or the object. With neither, all that is built in.

    The real rounds are those of `pair`, which must be on the CPU. By default it is the tiny pair.
    """
    for flag, spec, known in [("--verifier", verifier, list(RULES)), ("--drafter", drafter, list(DRAFTERS))]:
        if isinstance(spec, str) and spec not in known and ":" not in spec:
            raise MinispecError(f"{flag} must be one of {', '.join(known)}, or module:name, not {spec!r}")
    if verifier is not None and drafter is not None and not takes_k(drafter):
        raise MinispecError(f"--verifier doesn't apply to --drafter {drafter}; use --drafter model or lookup")
    everything = verifier is None and drafter is None
    rule_specs = list(RULES) if everything else [TOKEN_RULE if verifier is None else verifier]
    drafter_specs = list(DRAFTERS) if everything else [] if drafter is None else [drafter]
    pair = pair or _tiny_pair()

    with _quiet(), watchdog():
        rules: dict[str, Rule] = {}
        for spec in rule_specs:
            with _naming(name_of(spec)):
                rules[name_of(spec)] = time_limited(find_rule, spec)
        verdicts = []
        if everything or verifier is not None:
            verdicts += [_audit_rule(name, rule, pair) for name, rule in rules.items()]
        return verdicts + [verdict for spec in drafter_specs for verdict in _audit_drafter(spec, rules, pair)]


@cache
def _tiny_pair() -> Pair:
    return Pair(*names("tiny"), "numpy")


def _audit_rule(name: str, rule: Rule, pair: Pair) -> Verdict:
    with _naming(name):
        verdict = audit_rule(f"rule {name}", rule)
        if not verdict.lossless:
            return verdict
        with watching_randomness():
            found = check_rule(CheckedRule(rule, guarded), sample_rounds(pair))
        return _with_real_rounds(verdict, "positions", *found)


def _audit_drafter(spec: Spec, rules: dict[str, Rule], pair: Pair) -> Iterator[Verdict]:
    name, engine = name_of(spec), Engine(pair)
    if not takes_k(spec):
        with _naming(f"--drafter {name}"):
            verdict = audit_plain() if spec == PLAIN else audit_auto()
            if spec == AUTO and verdict.lossless:
                verdict = _with_real_rounds(verdict, "guesses", *check_trees(eager_to_guess(engine), spec))
            yield verdict
        return
    real: tuple[int, str] | None = None  # what the real rounds show is the same under every rule
    for rule_name, rule in rules.items():
        with _naming(name, rule_name):
            maker = Maker(spec)
            if maker.makes_trees(engine):
                yield _by_real_rounds_alone(f"drafter {name}", "It proposes trees", *check_trees(engine, spec))
                return
            subject = f"drafter {name}, rule {rule_name}"
            if "hidden_states" in maker.wants or (pair.has_head and "draft" in maker.wants):
                real = real or check_drafter(engine, spec)
                yield _by_real_rounds_alone(subject, "It reads a real target's hidden states", *real)
                continue
            verdict = audit_drafter(subject, rule, maker)
            if verdict.lossless and maker.own_vocabulary() in (None, pair.vocabulary):
                real = real or check_drafter(engine, spec)
                verdict = _with_real_rounds(verdict, "guesses", *real)
            yield verdict


def _with_real_rounds(verdict: Verdict, what: str, count: int, fault: str) -> Verdict:
    if fault:
        return replace(verdict, lossless=False, evidence="real rounds", error=None, notes=[fault])
    real = f"{count:,} {what} of real rounds in {len(SETTINGS)} settings"
    return replace(verdict, evidence=f"{verdict.evidence}; {real}" if verdict.evidence else real)


def _by_real_rounds_alone(subject: str, why: str, count: int, fault: str) -> Verdict:
    if not count and not fault:
        raise Mistake("never made a guess in real rounds, so nothing was checked")
    verdict = Verdict(subject, True, "", notes=[f"{why}, so the small cases don't apply."])
    return _with_real_rounds(verdict, "guesses", count, fault)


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
