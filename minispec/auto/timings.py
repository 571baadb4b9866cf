"""What a pass of each model costs, learnt while decoding. Nothing is calibrated beforehand.

A size of pass that hasn't been timed lately is assumed to be cheap. So the planner tries it once it
might pay, and a slow spell is never held against a model for good.
"""

from collections import defaultdict
from statistics import median_low

MOST_ROWS = 16  # in a pass over guesses
FREE_ROWS = 4  # until they are timed, so many rows are assumed to cost what one does
LIFETIMES = (16, 128, 256)  # tokens after which a cost is forgotten, if it was timed once, twice, or more often


class Timings:
    """The models are "target", "draft" and "self". An engine's requests share what it has learnt.

    Costs are counted in a unit that follows the machine's load, so that old ones and new ones compare.
    """

    def __init__(self, sizes: dict[str, float]) -> None:
        """`sizes` has each draft's bytes as a share of the target's: a first guess at the cost of its step."""
        self.sizes = sizes
        self.tokens = 0  # decoded so far
        self.unit_seconds = 1.0
        self._latest: dict[str, dict[int, tuple[list[float], int]]] = defaultdict(dict)  # costs, and their expiry

    def record(self, model: str, rows: int, seconds: float) -> None:
        seconds, (earlier, _) = max(seconds, 1e-9), self._latest[model].get(rows, ([], 0))
        if model == "target" and len(earlier) == len(LIFETIMES):  # a well-known pass: a difference is the machine's
            self.unit_seconds = (self.unit_seconds * seconds / median_low(earlier)) ** 0.5
        costs = [*earlier, seconds / self.unit_seconds][-len(LIFETIMES) :]
        self._latest[model][rows] = costs, self.tokens + LIFETIMES[len(costs) - 1]

    def knows_a_plain_step(self) -> bool:
        return 1 in self._latest["target"]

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
        latest = self._latest[model].copy()  # another thread's request may be recording
        known = {
            rows: min(costs)
            for rows, (costs, expiry) in latest.items()
            if self.tokens < expiry or (model, rows) == ("target", 1)
        }
        return known or {1: 1.0 if model == "target" else self.sizes[model] * self.passes("target")[0]}
