"""The target's hidden states, for a drafter. They come from the passes that the target makes anyway."""

from collections.abc import Iterable
from numbers import Integral

from minispec.common.errors import MinispecError
from minispec.model.cache import Reader
from minispec.ops.arrays import Array


class HiddenStates:
    """For each token in a reader's cache, the residual stream as it enters each of some layers.

    Layer 0's is the embedding. One more than the last layer's number gives that layer's output, before the final norm.
    """

    def __init__(self, reader: Reader, layers: Iterable[int]) -> None:
        self._reader, last = reader, len(reader.model.layers)
        self.layers = tuple(layers) if isinstance(layers, Iterable) else ()
        if not self.layers or not all(isinstance(layer, Integral) and 0 <= layer <= last for layer in self.layers):
            raise MinispecError(f"hidden states are asked for by a list of layers from 0 to {last}, not by {layers!r}")
        kept = reader.runner.hidden_layers
        if missing := [layer for layer in dict.fromkeys(self.layers) if layer not in kept]:
            tokens = list(reader.tokens)  # read before anyone asked, so they are read again
            reader.roll_back(0)
            reader.runner.keep_hidden((*kept, *missing))
            if tokens:
                reader.score(tokens)

    def __len__(self) -> int:
        return len(self._reader.tokens)

    def __getitem__(self, tokens: int | slice) -> Array:
        """[tokens, layers, hidden] for a slice, and [layers, hidden] for one token. It is a copy."""
        runner = self._reader.runner
        kept, hidden = runner.hidden_layers, self._reader.model.config.hidden
        rows = runner.hidden[: len(self)][tokens].copy()
        states = rows.reshape(*rows.shape[:-1], len(kept), hidden)
        return states if kept == self.layers else states[..., [kept.index(i) for i in self.layers], :]
