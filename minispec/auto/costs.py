"""What things cost on this machine, measured once for a pair, in plain steps of the target."""

from dataclasses import dataclass, replace

import numpy as np

from minispec.model.cache import Reader
from minispec.model.transformer import Transformer
from minispec.text.tokenizer import Tokenizer
from minispec.timing import pass_seconds

MOST_ROWS = 16
TIMED_WEIGHTS = 300_000_000  # this many overflow any CPU cache, so more layers would only take longer
SAMPLE = (
    "The river was high after the rain, and nobody in the town could remember the last time that it had\n"
    "def total(items):\n    result = 0\n    for item in items:\n        result += item\n    return result\n"
)


@dataclass(frozen=True)
class Costs:
    step_seconds: float  # the unit: one row through the target, with an empty cache
    rows: np.ndarray  # v for 1 … MOST_ROWS rows, with an empty cache
    cached: np.ndarray  # what each token in the cache adds to those
    draft_step: float = np.inf  # r
    draft_read: float = np.inf  # the draft's reading of one token of a prompt
    agreement: float = 0.0  # how often the draft's best token is the target's, on SAMPLE

    def passes(self, length: int) -> np.ndarray:
        """The cost of 1 … MOST_ROWS rows after a text of this length."""
        return self.rows + length * self.cached


def calibrate(target: Transformer, draft: Transformer | None, tokenizer: Tokenizer) -> Costs:
    config = target.config
    layer = config.hidden * (2 * (config.heads + config.kv_heads) * config.head_dim + 3 * config.mlp)
    output = config.hidden * target.output.outputs
    depth = min(config.layers, max(1, (TIMED_WEIGHTS - output) // layer))
    weights, timed_weights = output + config.layers * layer, output + depth * layer

    timed = Reader(replace(target, layers=target.layers[:depth]))
    passes = [(timed, rows) for rows in range(1, MOST_ROWS + 1)]
    if draft is not None:
        reader = Reader(draft)
        passes += [(reader, 1), (reader, 1), (reader, MOST_ROWS)]
    seconds = pass_seconds(passes, [], repeats=3)
    step = min(seconds[:2]) * weights / timed_weights
    # More rows never cost less, so a count that was timed at a bad moment takes a larger one's time.
    rows = np.minimum.accumulate(seconds[MOST_ROWS - 1 :: -1])[::-1]
    rows /= rows[0]

    # A cached token is read like float32 weights, twice the usual size, and multiplied by each row.
    per_head = 2 * config.layers * config.head_dim / weights
    row_cost = (rows[-1] - 1) / (MOST_ROWS - 1)
    cached = per_head * (2 * config.kv_heads + config.heads * row_cost * np.arange(MOST_ROWS))
    if draft is None:
        return Costs(step, rows, cached)
    draft_step, draft_read = seconds[-2] / step, seconds[-1] / MOST_ROWS / step
    return Costs(step, rows, cached, draft_step, draft_read, _agreement(target, draft, tokenizer))


def _agreement(target: Transformer, draft: Transformer, tokenizer: Tokenizer) -> float:
    """A first estimate of α, so that no request pays to find out that a draft is useless."""
    sample = list(tokenizer.encode(SAMPLE))[:48] or [0]
    ours, theirs = (Reader(model).score(sample, len(sample)).argmax(axis=-1) for model in (target, draft))
    return float((ours == theirs).mean())
