"""Costs that are given and not learnt, so that the audit or a test can have the planner guess on any machine."""

from minispec.auto.timings import LIFETIMES, Timings


class GivenTimings(Timings):
    def __init__(self, passes: dict[str, list[float]], unit_seconds: float = 1.0) -> None:
        super().__init__({model: costs[0] for model, costs in passes.items()})
        self._passes, self.unit_seconds, self.tokens = passes, unit_seconds, LIFETIMES[-1]

    def knows_a_plain_step(self) -> bool:
        return True

    def passes(self, model: str) -> list[float]:
        return self._passes[model]

    def record(self, model: str, rows: int, seconds: float) -> None:
        """It learns nothing."""
