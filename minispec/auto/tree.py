"""A tree of guesses, and scoring all of its paths in one pass."""

from dataclasses import dataclass, field

import numpy as np

from minispec.model.cache import Reader
from minispec.sampling import Logits


@dataclass(frozen=True)
class Tree:
    """Row 0 is the root, the text's last token. Every other row is a guess, and comes after its parent."""

    tokens: list[int]
    parents: list[int] = field(default_factory=lambda: [-1])
    sources: list[str] = field(default_factory=lambda: [""])  # "draft", "runner_up" or "lookup"

    def children(self, row: int) -> dict[int, int]:
        """The row of each token that is guessed to follow `row`."""
        return {self.tokens[child]: child for child, parent in enumerate(self.parents) if parent == row}

    def score(self, target: Reader) -> Logits:
        """[rows, vocabulary], given a cache that holds the text up to the root."""
        visible = np.eye(len(self.tokens), dtype=bool)
        for row, parent in enumerate(self.parents[1:], 1):
            visible[row] |= visible[parent]
        return target.read(self.tokens, len(self.tokens), visible)
