"""One case with a realistic vocabulary. It has millions of branches, so a few are drawn and put to two tests.

The cases are made so that cutting the tail off fails one of them by far.
"""

from collections.abc import Iterator
from dataclasses import replace
from time import thread_time

import numpy as np

from minispec.audit.cases import Case
from minispec.audit.empirical import fits
from minispec.audit.exact import Distribution, summed
from minispec.audit.scripted import Text
from minispec.audit.verdict import Counterexample, Mistake
from minispec.audit.walk import TOLERANCE, Branch, Outcome, outcome_of, watching_randomness
from minispec.decode import Round
from minispec.sampling import Chance, Probs

SAMPLES = 32
FEWEST, SECONDS = 8, 1.5  # slow code gets fewer samples, once a case has taken this much CPU time


class Recorder(Chance):
    """A real chance that notes which branch it takes, and how likely that branch is."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.answers: list[int] = []
        self.probability = 1.0

    def flip(self, probability: float) -> bool:
        passes = min(probability, 1.0) if probability > 0 else 0.0
        self.answers.append(passed := super().flip(probability))
        self.probability *= passes if passed else 1 - passes
        return passed

    def pick(self, weights: Probs) -> int:
        self.answers.append(index := super().pick(weights))
        self.probability *= float(weights[index] / weights.sum())
        return index


def spot_check(case: Case, run: Branch) -> Outcome:
    """The case has one round, and its target's p depends only on the position."""
    drawn: list[tuple[list[Round] | Mistake, Recorder]] = []
    start = thread_time()
    with watching_randomness():
        while len(drawn) < FEWEST or (len(drawn) < SAMPLES and thread_time() - start < SECONDS):
            chance = Recorder(seed=len(drawn))
            drawn.append((run(chance), chance))
    outcome = replace(outcome_of((rounds, 1 / len(drawn)) for rounds, _ in drawn), samples=len(drawn))
    different = {tuple(chance.answers): (rounds, chance.probability) for rounds, chance in drawn}

    p = [case.p((0,) * position) for position in range(case.length)]
    texts = [tuple(rounds[0].tokens) for rounds, _ in drawn if not isinstance(rounds, Mistake)]
    findings = [*_too_likely(outcome_of(different.values()).texts, p), *_wrong_share_of_the_tail(texts, p)]
    if not findings:
        return outcome
    return replace(outcome, counterexample=Counterexample(case, outcome.q, finding=findings[0]))


def _too_likely(some_branches: Distribution, p: list[Probs]) -> Iterator[str]:
    """Some of the branches can't give a text more probability than all of them should. This test is a proof."""
    beginnings = ((text[: end + 1], mass) for text, mass in some_branches.items() for end in range(len(text)))
    for text, at_least in sorted(summed(beginnings).items(), key=lambda each: (len(each[0]), -each[1])):
        wanted = float(np.prod([row[token] for row, token in zip(p, text, strict=False)]))
        if at_least > wanted + TOLERANCE:
            spelt = " ".join(map(str, text))
            yield f"{spelt} comes next with probability {at_least:.6f} or more. It should be {wanted:.6f}."


def _wrong_share_of_the_tail(texts: list[Text], p: list[Probs]) -> Iterator[str]:
    """At each position, how often the token is beyond p's likeliest sixteenth. The target makes up a short round."""
    chance = Chance(SAMPLES)
    for position, row in enumerate(p):
        top = max(1, len(row) // 16)
        in_tail = row < np.partition(row, -top)[-top]
        tokens = [text[position] if position < len(text) else chance.pick(row) for text in texts]
        seen, wanted = float(in_tail[tokens].mean()), float(row[in_tail].sum())
        if not fits({True: seen, False: 1 - seen}, {True: wanted, False: 1 - wanted}, len(texts)):
            yield (
                f"Token {position + 1} of the round was beyond p's {top:,} likeliest in {seen:.0%} of "
                f"{len(texts)} samples. It should be in {wanted:.0%}."
            )
