"""The arrays behind a `Reader`: growing them, and running passes on them in the way that suits the backend."""

import logging
from collections.abc import Iterable
from functools import cache

import numpy as np

from minispec.common.errors import MinispecError
from minispec.model.fused import FusedForward, can_fuse, edited_method
from minispec.model.transformer import Transformer
from minispec.ops.arrays import KV, Rows
from minispec.ops.backend import Forward
from minispec.sampling import Logits

LONG_PASS = 32  # after so many unscored rows, more of the prompt may follow
GROWTH = 256  # the cache grows by whole steps of this many slots


class Storage:
    def __init__(self, model: Transformer) -> None:
        self.model = model
        self.tokens: list[int] = []
        self.passes = 0  # made so far
        self.new_prompt = False  # whether the next pass prefills a prompt, or what the cache lacks of one
        self._can_fuse = can_fuse(model)
        self._empty(self._should_fuse())

    def reserve(self, slots: int) -> None:
        """Make room for this many tokens. If the transformer has been patched since the last call, start afresh."""
        if (fused := self._should_fuse()) != self._fused:
            self._empty(fused)
        self._grow(slots)

    def run(self, model: Transformer, rows: Rows, n: int) -> Logits:
        """One pass on this cache, by its own model or by a rounded copy of it."""
        self._grow(int(rows.slots[-1]) + 1)
        if id(model) not in self._compiled:
            forward = FusedForward(model) if self._fused else lambda *arguments: model.forward(*arguments)
            self._compiled[id(model)] = model, self._ops.compile(forward)
        self.passes += 1
        logits = self._compiled[id(model)][1](rows, self._layers, n)
        # Looking would make every step wait for a GPU, so there only a prefill is checked.
        prefill = self.new_prompt or rows.slots[0] == 0
        self.new_prompt = len(rows.tokens) > n + LONG_PASS
        if (prefill or isinstance(logits, np.ndarray)) and not bool(np.isfinite(logits[:, 0]).all()):
            raise MinispecError("the model gave NaN or infinite logits: its weights are damaged, or an edit overflows")
        return logits

    def keep(self, start: int, slots: list[int]) -> None:
        """Of the slots from `start` on, keep only these: the path that survived in a tree of guesses."""
        self.move(start, slots)
        self.tokens[start:] = [self.tokens[slot] for slot in slots]

    def move(self, start: int, slots: list[int]) -> None:
        if slots != list(range(start, start + len(slots))):
            self._ops.move(self._layers, slots, start)

    def copy_from(self, source: "Storage", length: int) -> None:
        """Take the first `length` tokens of another cache, which is far quicker than reading them."""
        source.reserve(length)
        self.reserve(length)
        for theirs, ours in zip(source._layers, self._layers, strict=True):
            _filled_from(theirs, ours)
        self.tokens[:] = source.tokens[:length]

    def warm_up(self, shapes: Iterable[tuple[int, int]], model: Transformer | None = None) -> None:
        """Run a pass of each (rows, n) that this cache hasn't met, so that no timed pass has to be captured."""
        model, shapes = model or self.model, sorted(shapes, reverse=True)
        self._grow(len(self.tokens) + shapes[0][0])
        for rows, n in shapes:
            if (id(model), rows, n) not in self._warm:
                self.run(model, model.rows([0] * rows, len(self.tokens)), n)
                self._warm.add((id(model), rows, n))

    def _should_fuse(self) -> bool:
        if self._can_fuse and (method := edited_method(self.model)):
            _say_that_it_runs_eagerly(method)
            return False
        return self._can_fuse

    def _empty(self, fused: bool) -> None:
        self._fused, self._ops = fused, self.model.ops.backend if fused else self.model.ops
        self._slots = 0
        self._layers = [self._new_layer(0) for _ in self.model.layers]
        self.tokens.clear()
        self._forget_passes()

    def _forget_passes(self) -> None:
        """Recorded passes point into the cache's arrays."""
        self._compiled: dict[int, tuple[Transformer, Forward]] = {}
        self._warm: set[tuple[int, int, int]] = set()

    def _grow(self, slots: int) -> None:
        """A layer at a time, so that the cache never exists twice."""
        if slots <= self._slots:
            return
        slots = (slots // GROWTH + 1) * GROWTH
        self._forget_passes()
        try:
            for i in range(len(self._layers)):
                self._layers[i] = _filled_from(self._layers[i], self._new_layer(slots))
                self._ops.release()
        except BaseException:  # out of memory, say: layers of different sizes are of no use
            self._layers.clear()
            self._empty(self._fused)
            raise
        self._slots = slots

    def _new_layer(self, slots: int) -> KV:
        return self._ops.new_kv(self.model.config.kv_heads, slots, self.model.config.head_dim)


def _filled_from(old: KV, new: KV) -> KV:
    """Whichever axis a backend counts its slots along, the smaller array is a corner of the larger."""
    for source, destination in zip(old, new, strict=True):
        corner = tuple(slice(min(sizes)) for sizes in zip(source.shape, destination.shape, strict=True))
        destination[corner] = source[corner]
    return new


@cache
def _say_that_it_runs_eagerly(method: str) -> None:
    logging.getLogger("minispec").warning(
        "`%s` has been edited, so passes run eagerly, as array code, and aren't replayed; that is slower", method
    )
