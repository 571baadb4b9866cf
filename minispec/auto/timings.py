"""What a pass of each model costs on this machine. It is learnt while decoding, and kept on disk.

A size of pass that hasn't been timed lately is assumed to be cheap. So the planner tries it once it
might pay, and neither a slow spell nor a stale file is held against a model for good.
"""

import json
from contextlib import suppress
from pathlib import Path
from statistics import median_low

from minispec.common.files import read_json, write_whole

MOST_ROWS = 16  # in a pass over guesses
FREE_ROWS = 4  # until they are timed, so many rows are assumed to cost what one does
LIFETIMES = (32, 256, 1024)  # tokens after which a cost is forgotten, if it was timed once, twice, or more often


class Timings:
    """The models are "target", "draft" and "self". Costs are in a unit that follows the machine's load."""

    def __init__(self, sizes: dict[str, float], file: Path | None = None) -> None:
        """`sizes` has each draft's bytes as a share of the target's: a first guess at the cost of its step."""
        self.sizes, self._file = sizes, file
        self.tokens = 0  # decoded by this engine
        self.unit_seconds = 1.0
        self._latest: dict[tuple[str, int], tuple[list[float], int]] = {}  # by model and rows: costs, and their expiry
        with suppress(Exception):  # the file only saves time, so whatever is wrong with it, start afresh
            saved = read_json(file)["passes"] if file else []
            latest = {(model, int(rows)): (costs, min(left, LIFETIMES[-1])) for model, rows, costs, left in saved}
            if all(rows > 0 and costs and all(0 < x < 1e4 for x in costs) for (_, rows), (costs, _) in latest.items()):
                self._latest = latest

    def save(self) -> None:
        passes = [
            [*key, [cost * self.unit_seconds for cost in costs], expiry - self.tokens]
            for key, (costs, expiry) in self._latest.copy().items()
            if key[1] <= MOST_ROWS or expiry > self.tokens
        ]
        with suppress(OSError, ValueError):
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                write_whole(self._file, json.dumps({"passes": passes}).encode())

    def record(self, model: str, rows: int, seconds: float) -> None:
        seconds, (earlier, _) = max(seconds, 1e-9), self._latest.get((model, rows), ([], 0))
        if model == "target" and len(earlier) == len(LIFETIMES):  # a well-known pass: a difference is the machine's
            self.unit_seconds = (self.unit_seconds * seconds / median_low(earlier)) ** 0.5
        costs = [*earlier, seconds / self.unit_seconds][-len(LIFETIMES) :]
        self._latest[model, rows] = costs, self.tokens + LIFETIMES[len(costs) - 1]

    def step_seconds(self) -> float | None:
        """Of plain decoding; None if that is due to be timed."""
        costs, expiry = self._latest.get(("target", 1), ([], 0))
        return min(costs) * self.unit_seconds if self.tokens < expiry else None

    def passes(self, model: str) -> list[float]:
        """The cost of a pass of 1, 2, … rows, up to a few more than have been tried."""
        timed = self._known(model)
        most, costs = max(timed), [0.0]
        for rows in range(1, min(most + FREE_ROWS, MOST_ROWS) + 1):
            if rows > most:  # midway between free rows and rows that cost in full, and no less than rows have so far
                midway = costs[most] * max(1, rows / max(most + 1, FREE_ROWS)) ** 0.5
                costs.append(max(midway, costs[-1] + (costs[most] - costs[1]) / max(1, most - 1)))
            else:  # more rows never cost less, and no row costs less in a smaller pass
                above = min(size for size in timed if size >= rows)
                ceiling = min(cost for size, cost in timed.items() if size >= rows)
                costs.append(max(costs[-1], ceiling * rows / above))
        return costs[1:]

    def cheapest_row(self, model: str) -> float:
        """What a draft's prefill costs a token. That is mostly arithmetic, so it goes by the draft's size."""
        by_size = self.sizes[model] * self.passes("target")[0] / FREE_ROWS
        return min(by_size, *(cost / rows for rows, cost in self._known(model).items()))

    def _known(self, model: str) -> dict[int, float]:
        """The least of a size's last timings, as a stall only ever adds. The plain step's is always kept."""
        known = {
            rows: min(costs)
            for (name, rows), (costs, expiry) in self._latest.copy().items()  # another thread may be recording
            if name == model and (self.tokens < expiry or (name, rows) == ("target", 1))
        }
        return known or {1: 1.0 if model == "target" else self.sizes[model] * self.passes("target")[0]}
