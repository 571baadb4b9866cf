"""On a GPU, CuPy compiles a kernel the first time that it meets an operation, which takes up to seconds.

So before a request's first token, all that its rounds will do with logits is done once on made-up ones.
"""

from itertools import islice

import numpy as np

from minispec.auto.acceptance import with_noise
from minispec.auto.planner import TOP
from minispec.decode import speculative
from minispec.draft import LookupDrafter, ModelDrafter
from minispec.ops.backend import Ops
from minispec.sampling import Chance, Logits, Sampling, draw
from minispec.verify import Verifier


class _Certain:
    """A model that is sure of one token."""

    context = 100

    def __init__(self, ops: Ops, vocabulary: int, token: int) -> None:
        self.vocabulary, self._xp = vocabulary, ops.xp
        self._row = np.where(np.arange(vocabulary) == token, 0, -1e9).astype(np.float32)

    def score(self, text: list[int], n: int = 1) -> Logits:
        return self._xp.asarray(np.tile(self._row, (n, 1)))


def rehearse_trees(ops: Ops, vocabulary: int, sampling: Sampling) -> None:
    """What plain decoding, the coupled loop and the planner do."""
    for rows in (1, 2):
        logits = _Certain(ops, vocabulary, 0).score([], rows)
        draw(logits[0], sampling, 0, 0)
        logits.argmax(axis=1).tolist()
        np.stack(list(logits))
        ops.top(np.stack([with_noise(row, sampling, 0, 0) for row in logits]), TOP)


def rehearse_rounds(ops: Ops, vocabulary: int, sampling: Sampling, rule: Verifier) -> None:
    """Rounds of each length in which every guess stays, and in which none does."""
    right, wrong = (_Certain(ops, vocabulary, token) for token in (0, 1))
    drafters = ModelDrafter(right, sampling), ModelDrafter(wrong, sampling), LookupDrafter(vocabulary, xp=ops.xp)
    for drafter in drafters:
        for k in range(3):
            list(islice(speculative(right, drafter, [0, 0, 0], sampling, Chance(0), k, rule), 2))
