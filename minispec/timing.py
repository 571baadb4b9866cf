"""Measuring what a pass costs on this machine: the r and v of the speed-up formula."""

import statistics
from collections.abc import Sequence
from time import perf_counter

from minispec.model.cache import Reader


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


def r_and_v(target: Reader, draft: Reader, text: list[int], k: int, repeats: int = 5) -> tuple[float, float]:
    """The cost of a draft step, and of scoring K + 1 rows, each in plain steps of the target."""
    one_row, many_rows, *steps = pass_seconds([(target, 1), (target, k + 1), *[(draft, 1)] * k], text, repeats)
    return statistics.mean(steps) / one_row, many_rows / one_row
