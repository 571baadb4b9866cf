"""Block verification (Sun et al., arXiv 2403.10444): judge the guesses together, not one by one.

The token rule stops at the first guess that fails. Here a guess that the draft overrated can be
redeemed by later ones that it underrated, which keeps more tokens on average and is as lossless.
"""

import numpy as np

from minispec.sampling import Chance, Probs
from minispec.verify import residual


def verify_block(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
    """The guesses that stay, then one more token, with the arguments of `verify`."""
    w = [1.0]  # w[i] is the probability that the first i guesses stay
    for i, x in enumerate(guesses):
        w.append(min(1.0, w[i] * float(p[i, x] / q[i, x])))

    # The longest prefix whose flip passes wins, so try them from the longest down.
    if not guesses or chance.flip(w[-1]):
        return [*guesses, chance.pick(p[len(guesses)])]
    for i in range(len(guesses) - 1, 0, -1):
        excess = float(np.maximum(w[i] * p[i] - q[i], 0).sum())
        if chance.flip(1.0 if w[i] == 1 else excess / (excess + (1 - w[i]))):
            return [*guesses[:i], chance.pick(residual(w[i] * p[i], q[i]))]
    return [chance.pick(residual(p[0], q[0]))]
