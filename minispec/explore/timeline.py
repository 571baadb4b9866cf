"""When each model's passes began and ended within a round, and the r and v that follow from that."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Literal, NamedTuple
from unittest.mock import patch

from minispec.engine.generation import Generation, Step
from minispec.model.storage import Storage
from minispec.model.transformer import Transformer
from minispec.ops.arrays import Rows
from minispec.sampling import Logits

Runner = Literal["target", "self", "draft"]


class Pass(NamedTuple):
    model: Runner
    start: float  # in seconds since the round began
    end: float
    tokens: int  # how many it read


class Timing(NamedTuple):
    seconds: float
    guesses: int
    passes: list[Pass]

    @property
    def drafting(self) -> float:
        """The time before the target's pass. It covers a drafter that runs no model, too."""
        return next((each.start for each in reversed(self.passes) if each.model == "target"), 0.0)


@dataclass(frozen=True)
class RoundCosts:
    """In steps of plain decoding."""

    r: float  # drafting one guess
    v: float  # the rest of the round: the target's pass and the rule


def timed(generation: Generation, target: Storage) -> Iterator[tuple[Step, Timing]]:
    """Each step with its timing.

    The loop has no timers, and a drafter may bring models of its own. So while a round runs, a stopwatch is put around
    the one method that every pass goes through. A pass on any cache but `target` counts as a draft's.
    """
    run = Storage.run
    passes: list[Pass] = []
    began = 0.0

    def timed_run(storage: Storage, model: Transformer, rows: Rows, n: int) -> Logits:
        start = perf_counter()
        logits = run(storage, model, rows, n)
        float(logits[-1, 0])  # fetching a number waits for a GPU
        runner: Runner = "draft"
        if storage is target:  # the self-draft works in the target's cache
            runner = "target" if model is target.model else "self"
        passes.append(Pass(runner, start - began, perf_counter() - began, len(rows.tokens)))
        return logits

    while True:
        with patch.object(Storage, "run", timed_run):
            passes, began = [], perf_counter()
            step = next(generation, None)
            seconds = perf_counter() - began
        if step is None:
            return
        yield step, Timing(seconds, len(step.round.guesses), passes)


def round_costs(plain: list[Timing], speculative: list[Timing]) -> RoundCosts | None:
    """Medians, so that neither a stall nor the draft's prefill counts. None if there is nothing to compare."""
    guessing = [timing for timing in speculative if timing.guesses]
    if not guessing or len(plain) < 2:
        return None
    step = median(timing.seconds for timing in plain[1:])
    r = median(timing.drafting / timing.guesses for timing in guessing)
    v = median(timing.seconds - timing.drafting for timing in guessing)
    return RoundCosts(r / step, v / step)
