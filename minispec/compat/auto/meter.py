"""Following the calibrated costs through a request, as the machine's load and the text's length change."""

import numpy as np

from minispec.compat.auto.costs import MOST_ROWS, Costs

SUSPICIOUS = 1.7  # a pass this much slower than expected calls for a plain step to compare it with


class Meter:
    """Costs are in the units of `Costs`; `unit_seconds` is what one of those takes just now."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self.unit_seconds = self._plain_unit = costs.step_seconds
        self.draft_step = costs.draft_step
        self._surcharge = 0.0  # for each guess, where rows proved dearer than calibrated
        self._suspect: tuple[int, float, float] | None = None

    def passes(self, length: int) -> np.ndarray:
        """The cost of 1 … MOST_ROWS rows after a text of this length."""
        return self._costs.passes(length) + self._surcharge * np.arange(MOST_ROWS)

    def in_doubt(self) -> bool:
        """Either the machine has slowed, or rows are dearer than we thought. Only a plain step can tell."""
        return self._suspect is not None

    def record_pass(self, guesses: int, cost: float, seconds: float) -> None:
        if not guesses:
            self._plain_unit = seconds / cost
            if self._suspect:
                self._reprice(*self._suspect)
                self.unit_seconds = self._plain_unit  # if this one was slow too, it was no hiccup
            self._suspect = None
            self._surcharge *= 0.9  # so that guessing is tried again
        elif seconds > SUSPICIOUS * cost * self._plain_unit:
            self._suspect = (guesses, cost, seconds)
        elif self._surcharge:  # which goes again if it was only a hiccup
            self._reprice(guesses, cost, seconds)
        # A slow pass may be a hiccup, so the unit rises slowly and falls at once.
        self.unit_seconds = min(seconds / cost, 1.15 * self.unit_seconds)

    def _reprice(self, guesses: int, cost: float, seconds: float) -> None:
        self._surcharge = max(0.0, self._surcharge + (seconds / self._plain_unit - cost) / guesses)

    def record_draft_step(self, seconds: float) -> None:
        # A step that had reading to catch up on counts for little more than an ordinary one.
        self.draft_step += 0.1 * (min(seconds / self.unit_seconds, 1.3 * self.draft_step) - self.draft_step)
