"""The exact distribution of what real code outputs, found by running it once for every way that chance can fall."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from minispec.audit.scripted import Text
from minispec.decode import Round
from minispec.draft import Model
from minispec.sampling import Chance, Probs, Sampling

Result = TypeVar("Result")
Outcome = TypeVar("Outcome", bound=Hashable)
Distribution = dict[Text, float]  # the probability of each text


# These three pass through the code that is being walked, so its `except Exception` mustn't stop them.
class Unrepeatable(BaseException):
    """Given the same answers from chance, the code asked something else."""


class TooManyBranches(BaseException):
    """The walk has used up its draws."""


class _Negligible(BaseException):
    """This branch is too unlikely to follow further."""


@dataclass
class _Fork:
    answers: Sequence[int]  # those that are possible
    probabilities: Sequence[float]
    asked: float | bytes  # the flip's probability or the pick's weights
    taken: int = 0


class Walker(Chance):
    """A chance that follows one branch, and knows how likely that branch is."""

    def __init__(self, negligible: float, most_draws: float) -> None:
        self.us = []
        self.probability = 1.0
        self._negligible, self._draws_left = negligible, most_draws
        self._path: list[_Fork] = []
        self._depth = 0

    def flip(self, probability: float) -> bool:
        self.us.append(math.nan)  # a branch stands for a whole range of u
        passes = min(float(probability), 1.0) if probability > 0 else 0.0
        return bool(self._fork(passes, lambda: np.array([1 - passes, passes])))

    def pick(self, weights: Probs) -> int:
        self._draws_left -= len(weights) // 256  # a wide pick takes as long as several narrow ones
        return self._fork(weights.tobytes(), lambda: weights / weights.sum())

    def _fork(self, asked: float | bytes, probabilities: Callable[[], Probs]) -> int:
        if self._depth == len(self._path):
            each = probabilities()
            self._path.append(_Fork(np.flatnonzero(each > 0).tolist(), each[each > 0].tolist(), asked))
        fork = self._path[self._depth]
        if fork.asked != asked:
            raise Unrepeatable
        self.probability *= fork.probabilities[fork.taken]
        self._depth += 1
        self._draws_left -= 1
        if self._draws_left < 0:
            raise TooManyBranches
        if self.probability < self._negligible:
            raise _Negligible
        return fork.answers[fork.taken]

    def turn(self) -> bool:
        """Go back to the start, set for the next branch like an odometer. False after the last."""
        if self._depth < len(self._path):
            raise Unrepeatable
        self.us, self.probability, self._depth = [], 1.0, 0
        while self._path and self._path[-1].taken == len(self._path[-1].answers) - 1:
            self._path.pop()
        if self._path:
            self._path[-1].taken += 1
        return bool(self._path)


def branches(
    run: Callable[[Chance], Result], negligible: float = 0.0, most_draws: float = math.inf
) -> Iterator[tuple[Result, float]]:
    """What `run` returns on each branch, with that branch's probability."""
    walker = Walker(negligible, most_draws)
    while True:
        with suppress(_Negligible):
            yield run(walker), walker.probability
        if not walker.turn():
            return


def summed(weighted: Iterable[tuple[Outcome, float]]) -> dict[Outcome, float]:
    total: defaultdict[Outcome, float] = defaultdict(float)
    for outcome, probability in weighted:
        total[outcome] += probability
    return dict(total)


def exact_distribution(run: Callable[[Chance], Outcome]) -> dict[Outcome, float]:
    """The probability of everything that `run` can return."""
    return summed(branches(run))


def first_tokens(rounds: Iterable[Round], length: int) -> Text:
    return tuple(islice(chain.from_iterable(round_.tokens for round_ in rounds), length))


def continued(texts: Distribution, target: Model, prompt: list[int], sampling: Sampling, length: int) -> Distribution:
    """The distribution of the first `length` tokens, if the target alone goes on from each of the texts."""
    texts = summed((text[:length], probability) for text, probability in texts.items())
    for size in range(length):
        for text in [text for text in texts if len(text) == size]:
            reached, p = texts.pop(text), sampling.probs(target.score([*prompt, *text])[0])
            for token in np.flatnonzero(p).tolist():
                texts[*text, token] = texts.get((*text, token), 0.0) + reached * float(p[token])
    return texts


def target_distribution(target: Model, prompt: list[int], sampling: Sampling, length: int) -> Distribution:
    """What lossless decoding must give: each text has the product of the target's p along it."""
    return continued({(): 1.0}, target, prompt, sampling, length)


def largest_error(found: Mapping[Outcome, float], wanted: Mapping[Outcome, float]) -> float:
    return max(abs(found.get(outcome, 0.0) - wanted.get(outcome, 0.0)) for outcome in {*found, *wanted})
