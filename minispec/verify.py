"""The token rule: accept, reject and resample, so that the draft leaves no trace in the output."""

from collections.abc import Callable

import numpy as np

from minispec.sampling import Chance, Probs

Verifier = Callable[[Probs, Probs, list[int], Chance], list[int]]


def verify(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
    """The guesses that stay, then one more token. `p` is [K + 1, vocabulary], `q` is [K, vocabulary].

    A token x comes out as an accepted guess with probability q(x)·min(1, p(x)/q(x)) = min(p, q)(x).
    The resample supplies max(0, p − q)(x), and the two add up to p(x).
    """
    for i, x in enumerate(guesses):
        if not chance.flip(min(1.0, float(p[i, x] / q[i, x]))):
            return [*guesses[:i], chance.pick(residual(p[i], q[i]))]  # resampled
    return [*guesses, chance.pick(p[len(guesses)])]  # bonus


def residual(p: Probs, q: Probs) -> Probs:
    """The mass that the target wants and the draft didn't offer: where a rejected token is redrawn from."""
    excess = np.maximum(p - q, 0)
    total = float(excess.sum())
    return excess / total if total > 0 else p  # nothing is left only if p and q differ by rounding
