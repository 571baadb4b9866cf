"""What things cost on this machine, measured once for a pair, in plain steps of the target."""

import sys
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from minispec.engine.given_timings import GivenTimings
from minispec.model.cache import Reader
from minispec.model.timing import first_layers, pass_seconds
from minispec.model.transformer import Transformer
from minispec.text.tokenizer import Tokenizer

MOST_ROWS = 16
TIMED_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, MOST_ROWS)
TIMED_WEIGHTS = 250_000_000
SAMPLE = (
    "The river was high after the rain, and nobody in the town could remember the last time that it had\n"
    "def total(items):\n    result = 0\n    for item in items:\n        result += item\n    return result\n"
)


@dataclass
class Costs(GivenTimings):
    step_seconds: float  # the unit: one row through the target, with an empty cache
    rows: np.ndarray  # v for 1 … MOST_ROWS rows, with an empty cache
    cached: np.ndarray  # what each token in the cache adds to those
    draft_step: float = np.inf  # r
    draft_read: float = np.inf  # the draft's reading of one token of a prompt
    agreement: float = 0.0  # how often the draft's best token is the target's, on SAMPLE

    def __post_init__(self) -> None:
        draft_step = self.draft_step if self.agreement > self.draft_step else 1e9
        passes = {"target": self.rows.tolist(), "draft": [draft_step], "self": [1e9]}
        super().__init__(passes, self.step_seconds)  # what today's planner asks for

    def passes(self, length: int | str) -> Any:
        """The cost of 1 … MOST_ROWS rows after a text of this length, or those of the model with this name."""
        return super().passes(length) if isinstance(length, str) else self.rows + length * self.cached


def calibrate(target: Transformer, draft: Transformer | None, tokenizer: Tokenizer) -> Costs:
    config = target.config
    depth, timed_weights = first_layers(config, TIMED_WEIGHTS)
    _, weights = first_layers(config, sys.maxsize)

    timed = Reader(replace(target, layers=target.layers[:depth]))
    passes = [(timed, rows) for rows in TIMED_ROWS]
    if draft is not None:
        passes += [(Reader(draft), 1)]
    seconds = np.array(pass_seconds(passes, [], repeats=5))
    # More rows never cost less, so a dip is noise: take the middle of the rising curves over and under it.
    noisy = seconds[: len(TIMED_ROWS)]
    rising = (np.maximum.accumulate(noisy) + np.minimum.accumulate(noisy[::-1])[::-1]) / 2
    rows = np.interp(np.arange(1, MOST_ROWS + 1), TIMED_ROWS, rising / rising[0])
    rows[1:-1] = np.convolve(rows, [0.25, 0.5, 0.25], "valid")  # or the planner would shun a count for its bad luck
    step = float(rising[0]) * weights / timed_weights

    # A cached token is read like float32 weights, twice the usual size, and multiplied by each row.
    per_head = 2 * config.layers * config.head_dim / weights
    row_cost = (rows[-1] - 1) / (MOST_ROWS - 1)
    cached = per_head * (2 * config.kv_heads + config.heads * row_cost * np.arange(MOST_ROWS))
    if draft is None:
        return Costs(step, rows, cached)
    draft_step, draft_read = float(seconds[-1]) / step, _reading_seconds(draft) / step
    return Costs(step, rows, cached, draft_step, draft_read, _agreement(target, draft, tokenizer))


def _reading_seconds(draft: Transformer, tokens: int = 96) -> float:
    """For each token of a prompt."""
    reader, seconds = Reader(draft), []
    for turn in range(3):
        start = perf_counter()
        float(reader.score([turn] * tokens)[0, 0])
        seconds.append(perf_counter() - start)
    return min(seconds) / tokens


def _agreement(target: Transformer, draft: Transformer, tokenizer: Tokenizer) -> float:
    """A first estimate of α, so that no request pays to find out that a draft is useless."""
    sample = list(tokenizer.encode(SAMPLE))[:48] or [0]
    ours, theirs = (Reader(model).score(sample, len(sample)).argmax(axis=-1) for model in (target, draft))
    return float((ours == theirs).mean())
