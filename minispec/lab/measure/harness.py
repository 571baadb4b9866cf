"""The timing harness behind `lab`, `bench` and the scripts.

A *run* is one timed completion. A *trial* runs every method on one prompt, one straight after another, so that a
busy moment slows them all alike. `speedups.py` sums trials up.
"""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any, Protocol

from minispec.common.errors import MinispecError, ignore
from minispec.common.machine import seconds_waited
from minispec.engine.api import Engine
from minispec.engine.methods import SELF, takes_k
from minispec.engine.prompt_file import Entry
from minispec.engine.request import Request
from minispec.engine.timing import round_seconds
from minispec.lab.results import BASELINE, Run, Trial


class Method(Protocol):
    name: str

    def run(self, request: Request) -> Run: ...


@dataclass
class OurMethod:
    """One of minispec's methods, or the user's. Its drafts always start from empty caches."""

    name: str
    engine: Engine
    changes: dict[str, Any]  # to the request's options: the drafter, and maybe K and the rule
    prefill: bool = True  # if False, the target reuses what it has of the prompt, which saves the wait for a prefill

    def run(self, request: Request) -> Run:
        self.engine.forget(drafts_only=not self.prefill)
        has_k = takes_k(self.changes["drafter"])
        with self.engine.start(request.changed(**self.changes), timed=has_k) as generation:
            delivered = [len(step.tokens) for step in generation]
            completion = generation.completion()
        stats, costs = completion.stats, round_seconds(generation.timings) if has_k else None
        return Run(
            method=self.name,
            tokens=completion.tokens,
            seconds=[timing.seconds for timing in generation.timings],
            delivered=delivered,
            reused_tokens=stats.reused_tokens,
            rounds=stats.rounds,
            drafted=stats.drafted,
            examined=stats.examined,
            accepted=stats.accepted,
            accepted_from=stats.accepted_from,
            guess_seconds=costs[0] if costs else None,
            scoring_seconds=costs[1] if costs else None,
        )


def warm_up(methods: dict[str, OurMethod], requests: Sequence[Request], strict: bool = False) -> list[str]:
    """Run each method briefly, so that no trial pays for loading, compiling or growing the target's cache.

    A self-draft that can't be made is removed from `methods`, unless `strict`. The result is a note on that.
    """
    longest, left_out = max(requests, key=lambda request: request.end), []
    for name, method in list(methods.items()):
        try:
            method.engine.warm_up(longest.changed(**method.changes).options, longest.end + 32)
        except MinispecError as error:
            if method.changes["drafter"] != SELF or strict:
                raise
            del methods[name]
            left_out.append(f"The self-draft is left out: {error}.")
    gc.collect()  # loading leaves so many objects that a collection within a run would take longer than a short text
    return left_out


def run_trial(
    methods: Sequence[Method], entry: Entry, request: Request, begin: Callable[[str], None] = ignore
) -> Trial:
    """`begin` is told each method's name before its run."""
    runs, start, waited = [], perf_counter(), seconds_waited()
    for method in methods:
        begin(method.name)
        runs.append(method.run(request))
    steps = [step for run in runs if run["method"] == BASELINE for step in run["seconds"][1:]]
    return Trial(
        task=entry.task,
        prompt=entry.text,
        prompt_tokens=len(request.tokens),
        runs=runs,
        step_seconds=median(steps) if steps else None,
        waited=max(0.0, seconds_waited() - waited) / (perf_counter() - start),
    )
