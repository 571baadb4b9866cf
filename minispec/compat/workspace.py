"""A workspace as it was released, when `auto` measured its costs before the first request."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any


def calibration_of(pair: Any) -> Callable[[], Any]:
    """It measures when first called."""
    from minispec.compat.auto.costs import calibrate

    return cache(lambda: calibrate(pair.target, pair.int8_draft if pair.draft_name else None, pair.tokenizer))


def restore(module: ModuleType) -> None:
    initialise = module.Workspace.__init__

    def with_calibration(workspace: Any, pair: Any, calibration: Callable[[], Any] | None = None, **rest: Any) -> None:
        initialise(workspace, pair, **rest)
        if calibration is not None:
            workspace.costs = calibration()

    module.Workspace.__init__ = with_calibration
    module.Workspace.costs = property(_costs, _set_costs)


def _costs(workspace: Any) -> Any:
    if "_costs" not in vars(workspace):
        workspace._costs = calibration_of(workspace.pair)()
    return workspace._costs


def _set_costs(workspace: Any, costs: Any) -> None:
    """`auto` then plans by these costs, and doesn't learn its own."""
    workspace._costs = workspace.timings = costs
