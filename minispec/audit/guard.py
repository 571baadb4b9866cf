"""Calling a learner's rule or drafter, and saying in one line how it broke its signature."""

import reprlib
import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

import minispec
from minispec.common.errors import MinispecError
from minispec.sampling import Chance, Probs

MOST_DRAWS = 50_000  # in one call


class Mistake(BaseException):
    """What the code did wrong, as the rest of a sentence. The code's own `except Exception` doesn't stop it."""

    def told_to(self, name: str) -> MinispecError:
        return MinispecError(f"{name} {self}")


def own_randomness() -> Mistake:
    return Mistake(
        "draws its own randomness, or keeps state between runs, so its branches can't be walked; "
        "draw only with chance.flip and chance.pick"
    )


def described(error: BaseException) -> str:
    """An exception, and the last line of the learner's own code that it came through."""
    ours = (str(Path(minispec.__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":") + place


def called(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        raise Mistake(f"raised {described(error)}") from None


class _CheckedChance:
    """Only `flip` and `pick`, for one call."""

    def __init__(self, chance: Chance) -> None:
        self._chance, self._draws = chance, 0

    def flip(self, probability: float) -> bool:
        self._count()
        return self._chance.flip(float(probability))

    def pick(self, weights: Probs) -> int:
        self._count()
        weights = np.asarray(weights, np.float64)
        total = weights.sum()
        if weights.ndim != 1 or not 0 < total < np.inf or weights.min() < -1e-9 * total:
            raise Mistake(
                f"called chance.pick({_shown(weights)}), but weights must be one row of finite numbers, "
                "none negative and not all zero"
            )
        return self._chance.pick(np.maximum(weights, 0))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"chance has only flip(probability) and pick(weights), not {name}")

    def _count(self) -> None:
        self._draws += 1
        if self._draws > MOST_DRAWS:
            raise Mistake(f"drew from chance {MOST_DRAWS:,} times in one call; it seems to loop for ever")


@dataclass(frozen=True)
class CheckedRule:
    rule: Callable[..., Any]

    def __call__(self, p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
        try:
            result = called(self.rule, p.copy(), q.copy(), list(guesses), _CheckedChance(chance))
            tokens = _tokens(result, p.shape[1])
            if not tokens or tokens[:-1] != guesses[: len(tokens) - 1]:
                raise Mistake(
                    f"returned {_shown(result)}, which is malformed: it must be a list of the first guesses, "
                    f"if any stay, then one more token from 0 to {p.shape[1] - 1}"
                )
        except Mistake as mistake:
            raise RuleMistake(f"{mistake}; given p = {_shown(p)}, q = {_shown(q)}, guesses = {guesses}") from None
        return tokens


class RuleMistake(Mistake):
    """The rule's, and not the drafter's."""


@dataclass(frozen=True)
class CheckedDrafter:
    drafter: Any
    vocabulary: int

    def propose(self, text: list[int], k: int, chance: Chance) -> tuple[list[int], Probs]:
        try:
            return self._checked(*proposal(self.drafter, text, k, chance), k)
        except Mistake as mistake:
            raise Mistake(f"{mistake}; given k = {k}, text = {text}") from None

    def _checked(self, proposed: Any, q: Probs, k: int) -> tuple[list[int], Probs]:
        guesses = _tokens(proposed, self.vocabulary)
        if guesses is None or len(guesses) > k:
            wanted = f"a list of at most k tokens from 0 to {self.vocabulary - 1}"
            raise Mistake(f"returned the guesses {_shown(proposed)}, which are malformed: they must be {wanted}")
        shape = (len(guesses), self.vocabulary)
        if not guesses and not q.size:
            return guesses, np.zeros(shape)
        if q.shape != shape:
            raise Mistake(f"returned a malformed q: its shape is {q.shape}, not (guesses, vocabulary) = {shape}")
        if not (q.min() >= 0 and np.abs(q.sum(axis=1) - 1).max() < 1e-5):
            raise Mistake(f"returned a malformed q, {_shown(q)}: each row must be probabilities that sum to 1")
        return guesses, q


def proposal(drafter: Any, text: list[int], k: int, chance: Chance) -> tuple[Any, Probs]:
    """What the drafter returns, known only to be a pair that ends in an array."""
    lent = list(text)
    result = called(drafter.propose, lent, k, _CheckedChance(chance))
    if lent != text:
        raise Mistake("changed `text`, which is the loop's own list; work on a copy, such as text + guesses")
    try:
        guesses, q = result
        return guesses, np.array([] if q is None else q, np.float64)
    except (TypeError, ValueError):
        raise Mistake(f"returned {_shown(result)}, which is malformed: it must be a pair (guesses, q)") from None


def _tokens(value: Any, vocabulary: int) -> list[int] | None:
    """A list, a tuple or an array of token ids as a list of ints, and anything else as None."""
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(items, list | tuple):
        return None
    whole = all(isinstance(item, Integral) and not isinstance(item, bool) for item in items)
    return [int(item) for item in items] if whole and all(0 <= item < vocabulary for item in items) else None


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = (value.round(4) if value.dtype.kind == "f" else value).tolist()
    return " ".join(reprlib.repr(value).split())
