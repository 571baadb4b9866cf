"""Scoring several of the draft's paths in one pass, as the released planner did."""

import numpy as np

from minispec.model.cache import Reader, shared_prefix
from minispec.sampling import Logits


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
