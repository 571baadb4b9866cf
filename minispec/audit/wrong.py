"""Plausible mistakes. Each writes fluent text from the wrong distribution, and the tests must notice."""

from dataclasses import dataclass, replace

import numpy as np

from minispec.draft import Model, ModelDrafter
from minispec.sampling import Chance, Probs, Sampling
from minispec.verify import residual, verify


def accept_everything(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
    """The fastest rule there is, and the text is mostly the draft's."""
    return [*guesses, chance.pick(p[len(guesses)])]


def resample_from_p(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
    """Redraws from p, not from the residual, so a token that already had its full share gets more."""
    for i, x in enumerate(guesses):
        if not chance.flip(min(1.0, float(p[i, x] / q[i, x]))):
            return [*guesses[:i], chance.pick(p[i])]
    return [*guesses, chance.pick(p[len(guesses)])]


def bonus_from_wrong_row(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
    """Off by one: the bonus token comes from the p that judged the last guess."""
    return verify(np.concatenate([p[:-1], p[-2:][:1]]), q, guesses, chance)


def accept_too_readily(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
    """Accepts with 1.02·p/q: a bias that sampling needs tens of thousands of tokens to see."""
    for i, x in enumerate(guesses):
        if not chance.flip(min(1.0, 1.02 * float(p[i, x] / q[i, x]))):
            return [*guesses[:i], chance.pick(residual(p[i], q[i]))]
    return [*guesses, chance.pick(p[len(guesses)])]


@dataclass(frozen=True)
class UncutDrafter:
    """Draws after top-k and top-p, but reports the q from before them, which the guess wasn't drawn from."""

    draft: Model
    sampling: Sampling

    def propose(self, text: list[int], k: int, chance: Chance) -> tuple[list[int], Probs]:
        guesses, q = ModelDrafter(self.draft, self.sampling).propose(text, k, chance)
        if not guesses:
            return guesses, q
        uncut = replace(self.sampling, top_k=None, top_p=None)
        return guesses, uncut.probs(self.draft.score(text + guesses[:-1], len(guesses)))
