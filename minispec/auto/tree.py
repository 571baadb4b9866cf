"""A tree of guesses, and scoring all of its paths in one pass."""

from dataclasses import dataclass, field

import numpy as np

from minispec.model.cache import Reader, shared_prefix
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


def score_paths(reader: Reader, text: list[int], paths: list[list[int]]) -> Logits:
    """[paths, vocabulary]: what follows `text` and each path, in one pass. The cache keeps the first path."""
    texts = [text + path for path in paths]
    start = min(shared_prefix(reader.tokens, each[:-1]) for each in texts)
    # A row for each different run of unread tokens. It sees the runs that it begins with.
    runs = list(dict.fromkeys(tuple(each[start : end + 1]) for each in texts for end in range(start, len(each))))
    visible = np.array([[run[: len(other)] == other for other in runs] for run in runs])
    reader.roll_back(start)
    logits = reader.read([run[-1] for run in runs], len(runs), visible)
    reader.roll_back(len(texts[0]))
    return logits[[runs.index(tuple(each[start:])) for each in texts]]
