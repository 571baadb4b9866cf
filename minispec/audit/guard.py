"""Calling a learner's rule or drafter, and saying in one line how it broke its signature."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from minispec.audit.verdict import Mistake, Raised
from minispec.audit.watchdog import time_limited
from minispec.decode import Round
from minispec.engine.own_code import described
from minispec.sampling import Chance, Probs


def called(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return time_limited(function, *arguments)
    except (Exception, SystemExit) as error:
        raise Raised(f"raised {described(error)}") from error


class _CheckedChance:
    """Only `flip` and `pick`."""

    def __init__(self, chance: Chance) -> None:
        self._chance = chance

    def flip(self, probability: float) -> bool:
        return self._chance.flip(float(probability))

    def pick(self, weights: Probs) -> int:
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
            mistake.given, mistake.by_rule = f"p = {_shown(p)}, q = {_shown(q)}, guesses = {guesses}", True
            raise
        return tokens


@dataclass(frozen=True)
class CheckedDrafter:
    drafter: Any
    vocabulary: int

    def propose(self, text: list[int], k: int, chance: Chance) -> tuple[list[int], Probs]:
        try:
            return self._checked(*proposal(self.drafter, text, k, chance), k)
        except Mistake as mistake:
            mistake.given = f"k = {k}, text = {text if len(text) <= 20 else _shown(text)}"
            raise

    def observe(self, round_: Round) -> None:
        if hasattr(self.drafter, "observe"):
            lent = replace(round_, tokens=list(round_.tokens), guesses=list(round_.guesses))
            called(self.drafter.observe, lent)
            if (lent.tokens, lent.guesses) != (round_.tokens, round_.guesses):
                raise Mistake("changed the round that it observed, which is the loop's output; work on a copy")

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
        value = value[..., :8] if value.ndim else value  # more than is shown
        value = (value.round(4) if value.dtype.kind == "f" else value).tolist()
    return " ".join(reprlib.repr(value).split())
