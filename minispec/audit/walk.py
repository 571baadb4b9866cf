"""Auditing a rule and a drafter together: the law of the real loop against the target's, case by case."""

import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from minispec.audit.cases import Case
from minispec.audit.empirical import fits
from minispec.audit.exact import (
    Law,
    TooManyBranches,
    Unrepeatable,
    branches,
    continued,
    largest_error,
    summed,
    target_law,
)
from minispec.audit.guard import CheckedDrafter, CheckedRule, Mistake, own_randomness
from minispec.audit.scripted import Text
from minispec.audit.verdict import Counterexample, Verdict
from minispec.decode import Round, speculative
from minispec.draft import ModelDrafter
from minispec.sampling import Chance, Probs
from minispec.verify import verify

TOLERANCE = 1e-6  # above float32's rounding, and thousands of times below the bias of 1.02·p/q
NEGLIGIBLE = 1e-12  # a branch less likely than this isn't followed
DRAWS = 40_000  # a case that needs more is sampled instead
SAMPLES = 4000
REPEATS = 200  # texts found again after a bias, to tell it from randomness of the code's own

Fresh = Callable[[Case], Callable[[], Any]]  # for a case, a source of unused drafters


@dataclass(frozen=True)
class Outcome:
    """Of one case."""

    law: Law  # of the tokens that its rounds yield
    q: dict[Text, Probs]
    tokens_per_round: float  # of the first round
    samples: int = 0


def labs_drafter(case: Case) -> Callable[[], ModelDrafter]:
    return lambda: ModelDrafter(case.draft, case.sampling)


def audit_loop(subject: str, rule: Callable[..., Any], fresh: Fresh, cases: list[Case]) -> Verdict:
    """Raises `Mistake` if the rule or the drafter breaks its signature."""
    outcomes: dict[Case, Outcome] = {}
    errors, notes, counterexample = [], [], None
    for case in cases:
        run = _runner(case, rule, fresh(case))
        try:
            with _watching_randomness():
                outcome = _measure(run, overflows=sum(bool(outcome.samples) for outcome in outcomes.values()))
        except Mistake as mistake:
            if case.k == 0:
                notes.append(f"A round can have no guesses, with lookup or at the context's end. Then it {mistake}.")
            elif counterexample is None:  # otherwise it is lossy, whatever else it is
                raise
            continue
        outcomes[case] = outcome
        law, wanted = _laws(case, outcome.law, case.length)
        lossy = not _agree(law, wanted, outcome.samples)
        if lossy or not outcome.samples:
            errors.append(largest_error(law, wanted))
        if lossy and counterexample is None:
            _check_repeatable(run, outcome)
            counterexample = _shortest(case, outcome)

    sampled = sum(bool(outcome.samples) for outcome in outcomes.values())
    evidence = f"every branch of {len(outcomes) - sampled} cases"
    if sampled:
        evidence += f", samples of {sampled}"
        notes.append(f"{sampled} cases had too many branches to walk and were sampled: a slight bias could hide there.")
    drafting = [case for case in outcomes if case.k]
    pace = fmean(outcomes[case].tokens_per_round for case in drafting), fmean(map(_labs_pace, drafting))
    return Verdict(subject, counterexample is None, evidence, max(errors, default=None), pace, notes, counterexample)


Run = Callable[[Chance], list[Round] | Mistake]


def _runner(case: Case, rule: Callable[..., Any], new_drafter: Callable[[], Any]) -> Run:
    def run(chance: Chance) -> list[Round] | Mistake:
        try:
            drafter = CheckedDrafter(new_drafter(), case.target.vocabulary)
            loop = speculative(case.target, drafter, case.text[:-1], case.sampling, chance, case.k, CheckedRule(rule))
            return list(islice(loop, 1, 1 + case.rounds))
        except Mistake as mistake:
            return mistake

    return run


def _measure(run: Run, overflows: int = 0) -> Outcome:
    """Walk every branch, or sample if there are too many. Code that overflows often gets less effort each time."""
    try:
        return _outcome(branches(run, NEGLIGIBLE, max(DRAWS // (1 + overflows) ** 2, 2000)))
    except TooManyBranches:
        chance, samples = Chance(0), max(SAMPLES // (1 + overflows), 200)
        return replace(_outcome((run(chance), 1 / samples) for _ in range(samples)), samples=samples)


def _outcome(runs: Iterable[tuple[list[Round] | Mistake, float]]) -> Outcome:
    texts, q, pace, lost = [], {}, 0.0, 0.0
    for rounds, probability in runs:
        if isinstance(rounds, Mistake):
            lost += probability  # rounding may open a branch that can't be, such as rejecting where p = q
            if lost > TOLERANCE / 2:
                raise rounds
            continue
        text: Text = ()
        for round_ in rounds:
            for i, row in enumerate([] if round_.q is None else round_.q):
                q[*text, *round_.guesses[:i]] = row
            text += tuple(round_.tokens)
        texts.append((text, probability))
        pace += probability * len(rounds[0].tokens)
    return Outcome(summed(texts), q, pace)


def _laws(case: Case, yielded: Law, length: int) -> tuple[Law, Law]:
    """The law of the first tokens, where the target makes up what the rounds fell short by, and the target's own."""
    setting = case.target, case.text, case.sampling, length
    return continued(yielded, *setting), target_law(*setting)


def _agree(law: Law, wanted: Law, samples: int) -> bool:
    return fits(law, wanted, samples) if samples else largest_error(law, wanted) <= TOLERANCE


def _shortest(case: Case, outcome: Outcome) -> Counterexample:
    pairs = (_laws(case, outcome.law, length) for length in range(1, case.length + 1))
    law, wanted = next(pair for pair in pairs if not _agree(*pair, outcome.samples))
    return Counterexample(case, outcome.q, law, wanted, outcome.samples)


@cache
def _labs_pace(case: Case) -> float:
    return _measure(_runner(replace(case, rounds=1), verify, labs_drafter(case))).tokens_per_round


@contextmanager
def _watching_randomness() -> Iterator[None]:
    def state() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))

    before = state()
    try:
        yield
    except Unrepeatable:
        raise own_randomness() from None
    if state() != before:
        raise own_randomness()


def _check_repeatable(run: Run, outcome: Outcome) -> None:
    with _watching_randomness():
        if outcome.samples:
            laws = ([_outcome([(run(Chance(seed)), 1.0)]).law for _ in range(2)] for seed in range(REPEATS))
        else:
            laws = ([_measure(run).law, outcome.law] for _ in range(1 + REPEATS // max(1, len(outcome.law))))
        if any(again != first for again, first in laws):
            raise Unrepeatable
