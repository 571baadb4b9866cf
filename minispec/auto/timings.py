"""What a pass of each model costs, learnt while decoding. Nothing is calibrated beforehand.

A size of pass that hasn't been timed lately is assumed to be as cheap as it could be. So the planner
tries it once it might pay, and a slow spell is never held against a model for good.
"""

from collections import defaultdict
from statistics import median_low
from typing import NamedTuple

MOST_ROWS = 16  # in a pass over guesses
LIFETIME = 64  # rounds, after which a timing is forgotten
GROWTH = 0.35  # beyond the largest pass that was timed, cost is assumed to grow as the rows to this power


class Timing(NamedTuple):
    round: int
    cost: float


class Timings:
    """The models are "target", "draft" and "self". An engine's requests share what it has learnt.

    Costs are counted in a unit that follows the machine's load, so that old ones and new ones compare.
    """

    def __init__(self, sizes: dict[str, float]) -> None:
        """`sizes` has each draft's bytes as a share of the target's: a first guess at the cost of its step."""
        self.sizes = sizes
        self.rounds = 0
        self.unit_seconds = 1.0
        self._latest: dict[str, dict[int, list[Timing]]] = defaultdict(dict)  # by model and rows

    def record(self, model: str, rows: int, seconds: float) -> None:
        seconds, earlier = max(seconds, 1e-9), self._fresh(model).get(rows)
        if model == "target":
            self.rounds += 1
            if earlier:  # the same pass as before: a difference is the machine's, unless it is a mere stall
                self.unit_seconds *= min(seconds / self.unit_seconds / earlier, 1.5) ** 0.5
        kept = self._latest[model].get(rows, [])[-2:] if earlier else []
        self._latest[model][rows] = [*kept, Timing(self.rounds, seconds / self.unit_seconds)]

    def passes(self, model: str) -> list[float]:
        """The cost of a pass of 1 … MOST_ROWS rows."""
        timed = self._fresh(model) or {1: 1.0 if model == "target" else self.sizes[model] * self.passes("target")[0]}
        most = max(timed)
        costs = [0.0]
        for rows in range(1, MOST_ROWS + 1):
            if rows > most:
                costs.append(timed[most] * (rows / most) ** GROWTH)
            else:  # more rows never cost less, and no row costs less in a smaller pass
                above = min(size for size in timed if size >= rows)
                ceiling = min(cost for size, cost in timed.items() if size >= rows)
                costs.append(max(costs[-1], ceiling * rows / above))
        return costs[1:]

    def cheapest_row(self, model: str) -> float:
        """What prefill costs a token. Until a long pass has been timed, a quarter of a step."""
        return min([self.passes(model)[0] / 4, *(cost / rows for rows, cost in self._fresh(model).items())])

    def _fresh(self, model: str) -> dict[int, float]:
        latest = self._latest[model].copy()  # another thread's request may be recording
        return {
            rows: median_low(timing.cost for timing in timings)
            for rows, timings in latest.items()
            if timings[-1].round > self.rounds - LIFETIME
        }


class GivenTimings(Timings):
    """Costs that are given and not learnt, so that a test or the audit can have the planner guess on any machine."""

    def __init__(self, passes: dict[str, list[float]], unit_seconds: float = 1.0) -> None:
        super().__init__({model: costs[0] for model, costs in passes.items()})
        self._passes, self.unit_seconds, self.rounds = passes, unit_seconds, LIFETIME

    def record(self, model: str, rows: int, seconds: float) -> None:
        """It learns nothing."""

    def passes(self, model: str) -> list[float]:
        return self._passes[model]
