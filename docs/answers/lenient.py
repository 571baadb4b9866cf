"""A worked answer to the exercise on lenient acceptance. It is lossy on purpose."""

from minispec.sampling import Chance, Probs
from minispec.verify import residual

LENIENCE = 0.5  # 1 is the token rule, and towards 0 every guess that the target allows is accepted


def lenient(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
    for i, x in enumerate(guesses):
        if not chance.flip(p[i, x] / (LENIENCE * q[i, x])):
            return [*guesses[:i], chance.pick(residual(p[i], q[i]))]
    return [*guesses, chance.pick(p[-1])]
