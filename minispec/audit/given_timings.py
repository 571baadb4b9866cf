"""Costs that are given and not learnt, so that the audit or a test can have the planner guess on any machine."""

from minispec.auto.timings import Timings


class GivenTimings(Timings):
    def __init__(self, passes: dict[str, list[float]]) -> None:
        super().__init__({model: costs[0] for model, costs in passes.items()})
        self._passes, self.tokens = passes, 10**6  # so many have been decoded that every draft is loaded

    def step_seconds(self) -> float:
        return 1.0

    def passes(self, model: str) -> list[float]:
        return self._passes[model]

    def record(self, model: str, rows: int, seconds: float) -> None:
        """It learns nothing."""
