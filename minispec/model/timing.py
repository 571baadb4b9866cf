"""Measuring what a pass costs on this machine: the r and v of the speed-up formula."""

import statistics
from collections.abc import Sequence
from time import perf_counter

from minispec.model.cache import Reader
from minispec.model.config import Config


def pass_seconds(passes: Sequence[tuple[Reader, int]], text: list[int], repeats: int = 5) -> list[float]:
    """For each (reader, rows), the median time to score that many rows after `text`.

    The passes take turns, so a noisy moment falls on all alike and none finds its weights in the
    CPU's cache more often than decoding would. The first turn, which reads the text, isn't counted.
    """
    for reader, rows in passes:
        reader.reserve(len(text) + rows)
    times: list[list[float]] = [[] for _ in passes]
    for _ in range(1 + repeats):
        for (reader, rows), seconds in zip(passes, times, strict=True):
            start = perf_counter()
            float(reader.score(text + [0] * rows, rows)[-1, 0])  # fetching a number waits for a GPU
            seconds.append(perf_counter() - start)
    return [statistics.median(seconds[1:]) for seconds in times]


def first_layers(config: Config, enough: int) -> tuple[int, int]:
    """How many layers, with the output layer, come closest to `enough` weights; and how many they have.

    Once weights overflow the CPU's cache, more layers cost alike and only make a timing take longer.
    """
    layer = config.hidden * (2 * (config.heads + config.kv_heads) * config.head_dim + 3 * config.mlp)
    output = config.hidden * config.vocabulary
    depth = min(config.layers, max(1, round((enough - output) / layer)))
    return depth, output + depth * layer


def r_and_v(target: Reader, draft: Reader, text: list[int], k: int, repeats: int = 5) -> tuple[float, float]:
    """The cost of a draft step, and of scoring K + 1 rows, each in plain steps of the target."""
    one_row, many_rows, *steps = pass_seconds([(target, 1), (target, k + 1), *[(draft, 1)] * k], text, repeats)
    return statistics.mean(steps) / one_row, many_rows / one_row
