"""One case, exactly: the distribution of the real loop's tokens over every branch, against the target's."""

import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from minispec.audit.cases import Case
from minispec.audit.empirical import fits
from minispec.audit.exact import (
    Distribution,
    TooManyBranches,
    Unrepeatable,
    branches,
    continued,
    largest_error,
    summed,
    target_distribution,
)
from minispec.audit.guard import GuardedDrafter, guarded
from minispec.audit.load import NewDrafter
from minispec.audit.scripted import Text
from minispec.audit.verdict import Counterexample, Mistake, Stuck
from minispec.decode import Round, speculative
from minispec.engine.checked import CheckedRule
from minispec.sampling import Chance, Probs

TOLERANCE = 1e-6  # above float32's rounding, and thousands of times below the bias of 1.02·p/q
NEGLIGIBLE = 1e-12  # a branch less likely than this isn't followed
DRAWS = 50_000  # a case that needs more is sampled instead
SAMPLES = 4000
REPEATS = 200  # branches walked again after a bias, to tell it from randomness of the code's own

Branch = Callable[[Chance], list[Round] | Mistake]


@dataclass(frozen=True)
class Outcome:
    """Of one case."""

    texts: Distribution  # of the tokens that its rounds yield
    q: dict[Text, Probs]  # as reported after each run of new tokens; empty if there was never a guess
    tokens_per_round: float  # of the first round
    runs: int
    samples: int = 0  # 0 if every branch was walked
    error: float | None = None
    counterexample: Counterexample | None = None


def runner(case: Case, rule: Callable[..., Any], new_drafter: NewDrafter) -> Branch:
    target, checked_rule = case.primed_target(), CheckedRule(rule, guarded)

    def run(chance: Chance) -> list[Round] | Mistake:
        try:
            drafter = GuardedDrafter(new_drafter(), target.vocabulary)
            loop = speculative(target, drafter, case.text[:-1], case.sampling, chance, case.k, checked_rule)
            return list(islice(loop, 1, 1 + case.rounds))
        except Stuck:
            raise
        except Mistake as mistake:  # it counts only if its branch is likely enough
            return mistake

    return run


def walk(case: Case, run: Branch, overflows: int = 0) -> Outcome:
    """Raises `Mistake` if the rule or the drafter breaks its signature. `overflows` earlier cases were sampled."""
    with watching_randomness():
        outcome = _measure(run, 1 / (1 + overflows), case.target.vocabulary)
    found, wanted = _distributions(case, outcome, case.length)
    if _agree(found, wanted, outcome.samples):
        return outcome if outcome.samples else replace(outcome, error=largest_error(found, wanted))
    return replace(outcome, error=largest_error(found, wanted), counterexample=_shortest(case, outcome))


def _measure(run: Branch, effort: float, vocabulary: int) -> Outcome:
    """Walk every branch, or sample if there are too many. Code that overflows often gets less effort each time."""
    try:
        return outcome_of(branches(run, NEGLIGIBLE, max(DRAWS * effort**2, 2000)))
    except TooManyBranches:
        chance, samples = Chance(0), max(int(SAMPLES * effort) // (1 + vocabulary // 256), 200)
        return replace(outcome_of((run(chance), 1 / samples) for _ in range(samples)), samples=samples)


def outcome_of(runs: Iterable[tuple[list[Round] | Mistake, float]]) -> Outcome:
    texts: list[tuple[Text, float]] = []
    q, tokens_per_round, lost = {}, 0.0, 0.0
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
        tokens_per_round += probability * len(rounds[0].tokens)
    return Outcome(summed(texts), q, tokens_per_round, len(texts))


def _distributions(case: Case, outcome: Outcome, length: int) -> tuple[Distribution, Distribution]:
    """That of the first tokens, where the target makes up what the rounds fell short by; and the target's own."""
    setting = case.target, case.text, case.sampling, length
    return continued(outcome.texts, *setting), target_distribution(*setting)


def _agree(found: Distribution, wanted: Distribution, samples: int) -> bool:
    return fits(found, wanted, samples) if samples else largest_error(found, wanted) <= TOLERANCE


def _shortest(case: Case, outcome: Outcome) -> Counterexample:
    pairs = (_distributions(case, outcome, length) for length in range(1, case.length + 1))
    found, wanted = next(pair for pair in pairs if not _agree(*pair, outcome.samples))
    return Counterexample(case, outcome.q, found, wanted, outcome.samples)


@contextmanager
def watching_randomness() -> Iterator[None]:
    def state() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))

    before = state()
    try:
        yield
        if state() != before:
            raise Unrepeatable
    except Unrepeatable:
        raise Mistake(
            "draws its own randomness, or keeps state between runs, so its branches can't be walked; "
            "draw only with chance.flip and chance.pick"
        ) from None


def check_repeatable(run: Branch, outcome: Outcome) -> None:
    """Code with randomness of its own looks lossy, but gives something else when it is run again."""
    with watching_randomness():
        if outcome.samples:
            for seed in range(min(REPEATS, outcome.samples // 4)):
                first, again = (outcome_of([(run(Chance(seed)), 1.0)]).texts for _ in range(2))
                if first != again:
                    raise Unrepeatable
        else:
            for _ in range(1 + REPEATS // max(1, outcome.runs)):
                if outcome_of(branches(run, NEGLIGIBLE)).texts != outcome.texts:
                    raise Unrepeatable
