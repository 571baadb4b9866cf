"""What a pass of each model costs on this machine. It is learnt while decoding, and kept on disk.

A size of pass that hasn't been timed lately is assumed to be cheap. So the planner tries it once it
might pay, and neither a slow spell nor a stale file is held against a model for good.
"""

from statistics import median_low

MOST_ROWS = 16  # in a pass over guesses
LIFETIMES = (16, 1024, 4096)  # tokens after which a cost is forgotten, if it was timed once, twice, or more often


class Timings:
    """The models are "target", "draft" and "self". Costs are in a unit that follows the machine's load."""

    def __init__(self, sizes: dict[str, float], free_rows: int = 4) -> None:
        """Until they are timed, a draft costs its share of the target's bytes, and `free_rows` cost what one does."""
        self.sizes, self._free_rows = sizes, free_rows
        self.tokens = 0  # decoded by this engine
        self.unit_seconds = 1.0
        self.latest: dict[tuple[str, int], tuple[list[float], int]] = {}  # by model and rows: costs, and their expiry

    def record(self, model: str, rows: int, seconds: float) -> None:
        seconds, (earlier, _) = max(seconds, 1e-9), self.latest.get((model, rows), ([], 0))
        if model == "target" and len(earlier) == len(LIFETIMES):  # a well-known pass: a difference is the machine's
            slower = seconds / (median_low(earlier) * self.unit_seconds)
            self.unit_seconds *= min(slower, 4) ** 0.5  # one long stall doesn't make it a slow machine
        costs = [*earlier, seconds / self.unit_seconds][-len(LIFETIMES) :]
        self.latest[model, rows] = costs, self.tokens + LIFETIMES[len(costs) - 1]

    def step_seconds(self) -> float | None:
        """Of plain decoding; None until one has been timed."""
        costs, _ = self.latest.get(("target", 1), ([], 0))
        return min(costs) * self.unit_seconds if costs else None

    def passes(self, model: str) -> list[float]:
        """The cost of a pass of 1, 2, … rows, up to a few more than have been tried."""
        timed = self._known(model)
        most, costs = max(timed), [0.0]
        for rows in range(1, min(max(most + 4, self._free_rows), MOST_ROWS) + 1):
            if rows > most:  # midway between free rows and rows that cost in full, and no less than rows have so far
                midway = costs[most] * max(1, rows / max(most + 1, self._free_rows)) ** 0.5
                costs.append(max(midway, costs[-1] + (costs[most] - costs[1]) / max(1, most - 1)))
            else:  # more rows never cost less, and no row costs less in a smaller pass
                above = min(size for size in timed if size >= rows)
                ceiling = min(cost for size, cost in timed.items() if size >= rows)
                costs.append(max(costs[-1], ceiling * rows / above))
        return costs[1:]

    def prefill_row(self) -> float:
        """What the draft's prefill costs a token. Until one has been timed, it goes by the draft's size."""
        timed = [cost / rows for rows, cost in self._known("draft").items() if rows > MOST_ROWS]
        return min(timed, default=self.sizes["draft"] * self.passes("target")[0] / self._free_rows)

    def _known(self, model: str) -> dict[int, float]:
        """The least of a size's last timings, as a stall only ever adds. The plain step's is always kept."""
        known = {
            rows: min(costs)
            for (name, rows), (costs, expiry) in self.latest.copy().items()  # another thread may be recording
            if name == model and (self.tokens < expiry or (name, rows) == ("target", 1))
        }
        return known or {1: 1.0 if model == "target" else self.sizes[model] * self.passes("target")[0]}
