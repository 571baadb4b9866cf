"""Auditing a rule and a drafter in the speculative loop: from the small cases to the long tails, and to a verdict."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from statistics import fmean
from typing import Any

from minispec.audit.cases import Case, drafter_cases, rule_cases
from minispec.audit.load import Maker, NewDrafter
from minispec.audit.spot_check import spot_check
from minispec.audit.tails import REALISTIC, STEEP, WALKABLE, drafter_tails, rule_tails
from minispec.audit.verdict import Counterexample, Mistake, Raised, Stuck, Verdict
from minispec.audit.walk import Outcome, check_repeatable, runner, walk
from minispec.draft import ModelDrafter
from minispec.verify import verify

VOCABULARY = 3  # of the small cases, for a drafter that leaves the choice to the audit

Rule = Callable[..., Any]
Trials = Iterable[tuple[Case, NewDrafter]]


def audit_rule(subject: str, rule: Rule) -> Verdict:
    """Like `audit_drafter`, this raises `Mistake` if the code breaks its signature."""

    def attempt(width: int) -> Verdict:
        small, tails = (
            [(case, partial(_fixed_k, case)) for case in cases(width)] for cases in (rule_cases, rule_tails)
        )
        return _verdict(subject, rule, small, tails)

    return _padding_if_needed(attempt)


def audit_drafter(subject: str, rule: Rule, maker: Maker) -> Verdict:
    own = maker.own_vocabulary()

    def attempt(width: int, on_transformers: bool = "target" in maker.wants) -> Verdict:
        width = 0 if own else width
        small = ((case, maker.fresh(case)) for case in drafter_cases(own or VOCABULARY, width, on_transformers))
        try:
            return _verdict(subject, rule, small, drafter_tails(maker, own, width, on_transformers))
        except Raised:
            if on_transformers or not maker.wants & {"draft", "self_draft"}:
                raise
        return attempt(width, on_transformers=True)  # a table is quicker, but this drafter may want more than `score`

    return _padding_if_needed(attempt)


def _padding_if_needed(attempt: Callable[[int], Verdict]) -> Verdict:
    """Right code may need a vocabulary of some size: `np.argpartition(q, -50)` raises with three tokens."""
    try:
        return attempt(0)
    except Raised as mistake:
        first = mistake
    try:
        verdict = attempt(WALKABLE)
    except Raised as second:
        raise first if type(first.__cause__) is type(second.__cause__) else second from None
    note = f"Small vocabularies were padded to {WALKABLE:,} tokens, because with fewer it {first.args[0]}."
    return replace(verdict, notes=[*verdict.notes, note])


def _verdict(subject: str, rule: Rule, small: Trials, tails: Trials) -> Verdict:
    audit = _Audit(rule)
    for case, new_drafter in small:
        audit.check(case, new_drafter)
    outcomes = dict(audit.outcomes)
    sampled = sum(bool(outcome.samples) for outcome in outcomes.values())
    evidence = f"every branch of {len(outcomes) - sampled} cases" + (f", samples of {sampled}" if sampled else "")

    if audit.counterexample is None:
        for case, new_drafter in tails:
            audit.check(case, new_drafter)
            if audit.counterexample:
                evidence = "a case with a long tail"
                break
    if audit.counterexample is None and not any(outcome.q for outcome in audit.outcomes.values()):
        raise Mistake(f"never made a guess in {len(audit.outcomes)} cases, so nothing was checked")

    if audit.overflows:
        audit.notes.append(
            f"{audit.overflows} cases had too many branches to walk and were sampled: a slight bias could hide there."
        )
    error = max((each.error for each in audit.outcomes.values() if each.error is not None), default=None)
    if audit.counterexample and audit.counterexample.finding:
        error = None  # a few branches show that there is one, but not its size
    drafting = [case for case in outcomes if case.k]
    yields = fmean(outcomes[case].tokens_per_round for case in drafting), fmean(map(_fixed_k_yield, drafting))
    return Verdict(subject, audit.counterexample is None, evidence, error, yields, audit.notes, audit.counterexample)


class _Audit:
    """What the cases so far have shown."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._widest = math.inf  # the largest vocabulary that is still worth trying
        self.outcomes: dict[Case, Outcome] = {}
        self.notes: list[str] = []
        self.overflows = 0  # cases that were meant to be walked, and had to be sampled
        self.counterexample: Counterexample | None = None

    def check(self, case: Case, new_drafter: NewDrafter) -> None:
        if case.target.vocabulary > self._widest:
            return
        run = runner(case, self._rule, new_drafter)
        try:
            outcome = spot_check(case, run) if case.realistic else walk(case, run, self.overflows)
        except Mistake as mistake:
            self._excuse(case, mistake)
            return
        self.outcomes[case] = outcome
        self.overflows += bool(outcome.samples) and not case.realistic
        if outcome.counterexample and self.counterexample is None:
            check_repeatable(run, outcome)
            self.counterexample = outcome.counterexample

    def _excuse(self, case: Case, mistake: Mistake) -> None:
        """Raise the mistake, unless a verdict can stand in spite of it."""
        stuck = isinstance(mistake, Stuck)
        if self.counterexample:  # it is lossy, whatever else it is
            self._widest = 0 if stuck else self._widest
        elif stuck and case.target.vocabulary == REALISTIC:
            self._widest = STEEP
            self.notes.append(
                f"It is too slow to check with {REALISTIC:,} tokens, so a top-k above {STEEP} could hide. "
                f"There it {mistake.args[0]}."
            )
        elif case.k == 0 and not stuck:
            self.notes.append(f"A round can have no guesses, with lookup or at the context's end. Then it {mistake}.")
        else:
            raise mistake


def _fixed_k(case: Case) -> ModelDrafter:
    return ModelDrafter(case.draft, case.sampling)


@cache
def _fixed_k_yield(case: Case) -> float:
    case = replace(case, rounds=1)
    return walk(case, runner(case, verify, partial(_fixed_k, case))).tokens_per_round
