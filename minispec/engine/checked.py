"""What a user's own drafter or rule returns is checked here, so that the loop needs no defensive code.

The checks are of form alone. Whether the method is lossless is for `minispec audit` to say.
"""

import reprlib
from dataclasses import dataclass, replace
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np

from minispec.common.errors import MinispecError
from minispec.decode import Round
from minispec.engine.own_code import blamed_on, place_of
from minispec.sampling import Chance, Probs
from minispec.verify import Verifier

ROUNDING = 1e-3  # how far from 1 a row of q may sum, as a large one in float32 does


class CheckedChance(Chance):
    """Refuses weights that `pick` would silently turn into token 0."""

    def pick(self, weights: Probs) -> int:
        weights = np.asarray(weights, np.float64) if isinstance(weights, list | tuple) else weights
        total = float(weights.sum())
        if weights.ndim != 1 or not 0 < total < np.inf or float(weights.min()) < -1e-9 * total:
            raise ValueError("chance.pick needs one row of finite weights, none negative and not all zero")
        return super().pick(weights)


@dataclass(frozen=True)
class CheckedRule:
    name: str
    rule: Verifier

    def __call__(self, p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
        with blamed_on(self.name):
            result = self.rule(p.copy(), q.copy(), list(guesses), chance)
        tokens = _as_tokens(result, p.shape[1])
        if not tokens or tokens[:-1] != guesses[: len(tokens) - 1]:
            raise MinispecError(
                f"{self.name}{place_of(self.rule)} returned {_shown(result)} for the guesses {guesses}; it must return "
                f"a list of the first guesses, if any stay, then one more token from 0 to {p.shape[1] - 1}"
            )
        return tokens


@dataclass(frozen=True)
class CheckedDrafter:
    name: str
    drafter: Any
    vocabulary: int
    xp: ModuleType  # NumPy or CuPy, whichever holds the target's p

    def propose(self, text: list[int], k: int, chance: Chance) -> tuple[list[int], Probs]:
        lent = list(text)
        with blamed_on(self.name):
            result = self.drafter.propose(lent, k, chance)
        if lent != text:
            raise self._mistake("changed `text`, which is the loop's own list; work on a copy, such as text + guesses")
        try:
            proposed, rows = result
            q = self.xp.array([] if rows is None else rows, np.float64)
        except (TypeError, ValueError):
            raise self._mistake(f"returned {_shown(result)}; it must return a pair (guesses, q)") from None
        guesses = _as_tokens(proposed, self.vocabulary)
        if guesses is None or len(guesses) > k:
            wanted = f"a list of at most k = {k} tokens from 0 to {self.vocabulary - 1}"
            raise self._mistake(f"returned the guesses {_shown(proposed)}; they must be {wanted}")
        if not guesses and not q.size:
            return [], q.reshape(0, self.vocabulary)
        self._check_q(q, guesses)
        return guesses, q

    def observe(self, round_: Round) -> None:
        if hasattr(self.drafter, "observe"):
            with blamed_on(self.name):
                self.drafter.observe(replace(round_, tokens=list(round_.tokens), guesses=list(round_.guesses)))

    def _check_q(self, q: Probs, guesses: list[int]) -> None:
        shape = (len(guesses), self.vocabulary)
        if q.shape != shape:
            raise self._mistake(f"returned a q of shape {q.shape}; it must be (guesses, vocabulary) = {shape}")
        if not (float(q.min()) >= 0 and float(np.abs(q.sum(axis=1) - 1).max()) < ROUNDING):
            raise self._mistake("returned a q whose rows aren't probabilities that sum to 1")
        for i, x in enumerate(guesses):
            if float(q[i, x]) == 0:
                raise self._mistake(f"guessed token {x}, but its q is 0; q must be what the guess was drawn from")

    def _mistake(self, what: str) -> MinispecError:
        return MinispecError(f"{self.name}{place_of(self.drafter.propose)} {what}")


def _as_tokens(value: Any, vocabulary: int) -> list[int] | None:
    """A list, a tuple or an array of token ids as a list of ints, and anything else as None."""
    items = _plain(value)
    if not isinstance(items, list | tuple):
        return None
    tokens = [_plain(item) for item in items]
    valid = all(isinstance(x, Integral) and not isinstance(x, bool) and x in range(vocabulary) for x in tokens)
    return tokens if valid else None


def _plain(value: Any) -> Any:
    """NumPy's and CuPy's arrays and numbers as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def _shown(value: Any) -> str:
    return " ".join(reprlib.repr(value).split())
