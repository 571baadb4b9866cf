"""The KV cache: what a transformer remembers of the text that it has read, and how it forgets."""

from itertools import compress, count
from operator import ne

import numpy as np

from minispec.model.transformer import Transformer
from minispec.sampling import Logits

CHUNK = 192  # a prompt is read this many rows at a time, which bounds the memory of a pass
GROWTH = 256  # the cache grows by whole steps of this many slots


class Reader:
    """A transformer reading one text. Slot i of its cache holds the keys and values of `tokens[i]`."""

    def __init__(self, model: Transformer) -> None:
        self.model = model
        self.context = model.config.context
        self.vocabulary = model.output.outputs
        self.tokens: list[int] = []
        self._slots = 0
        self._cache = [model.ops.new_kv(model.config.kv_heads, 0, model.config.head_dim) for _ in model.layers]

    def score(self, text: list[int], n: int = 1) -> Logits:
        """[n, vocabulary]: the logits of what follows each of the last n tokens of `text`.

        Cut the cache back to what it shares with the text, and read the rest. That one rule covers
        a rejected guess, a token that the draft never saw, a new prompt and a conversation's next turn.
        """
        self.roll_back(min(shared_prefix(self.tokens, text), len(text) - n))
        self.reserve(len(text))
        while (unread := len(text) - len(self.tokens)) > max(n, CHUNK):
            self.read(text[-unread:-n][:CHUNK], 1)
        return self.read(text[-unread:], n)

    def roll_back(self, length: int) -> None:
        """Forgetting is free: a pass never looks beyond its own rows, and overwrites what was there."""
        del self.tokens[length:]

    def read(self, tokens: list[int], n: int, visible: np.ndarray | None = None) -> Logits:
        """One pass that appends `tokens`. Each sees those before it, unless `visible` says otherwise."""
        start = len(self.tokens)
        self.reserve(start + len(tokens))
        visible = np.tri(len(tokens), dtype=bool) if visible is None else visible
        logits = self._forward(self.model.rows(tokens, start, visible), self._cache, n)
        self.tokens += tokens
        return logits

    def keep(self, start: int, slots: list[int]) -> None:
        """Of the slots from `start` on, keep only these: the path that survived in a tree of guesses."""
        if slots != list(range(start, start + len(slots))):
            self.model.ops.move(self._cache, slots, start)
        self.tokens[start:] = [self.tokens[slot] for slot in slots]

    def reserve(self, slots: int) -> None:
        """Grow the cache to hold this many tokens: a layer at a time, so it never exists twice."""
        if slots <= self._slots:
            return
        config, ops = self.model.config, self.model.ops
        slots = (slots // GROWTH + 1) * GROWTH
        self._forward = ops.compile(self.model.forward)  # recorded passes point into the old arrays
        for i, old in enumerate(self._cache):
            grown = ops.new_kv(config.kv_heads, slots, config.head_dim)
            for new, array in zip(grown, old, strict=True):
                shared = tuple(map(slice, map(min, new.shape, array.shape)))
                new[shared] = array[shared]
            self._cache[i] = grown
        self._slots = slots


def shared_prefix(a: list[int], b: list[int]) -> int:
    """How many tokens two texts have in common before they first differ."""
    differences = compress(count(), map(ne, a, b))
    return next(differences, min(len(a), len(b)))
