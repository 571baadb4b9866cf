"""A whole run of the lab: the measurements in order, each added to the results as it finishes."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from time import perf_counter
from typing import cast

from minispec.engine.api import Engine
from minispec.engine.pair import Pair
from minispec.lab.measure.acceptance import sample_text
from minispec.lab.measure.frequencies import count_frequencies
from minispec.lab.measure.machine import describe
from minispec.lab.measure.plan import Plan
from minispec.lab.measure.row_costs import backends, time_rows
from minispec.lab.measure.trials import Trials
from minispec.lab.results import VERSION, Results, Settings


class Experiments:
    """Making one loads the models and warms every method up."""

    def __init__(self, pair: Pair, plan: Plan, threads: int | None) -> None:
        self._plan, self._threads = plan, threads
        self._trials = Trials(Engine(pair, caches=1), plan)
        self._engine = self._trials.stored
        timed = len(plan.timed) * len(self._trials.order(0))
        # The calls of `begin` to come. With a large target they are about equally far apart.
        self.steps = timed + len(plan.prompts) * len(plan.temperatures) + 1 + len(backends(pair))

    def run(self, begin: Callable[[str, str], None]) -> Iterator[Results]:
        """The results so far, whenever they have grown. `begin` is told each step's stage and subject."""
        start, results = perf_counter(), self._empty_results()
        for _ in self._measure(results, begin):
            results["seconds"] = perf_counter() - start
            yield results
        results["finished"] = True
        yield results

    def _measure(self, results: Results, begin: Callable[[str, str], None]) -> Iterator[None]:
        plan, pair = self._plan, self._engine.pair
        for number in range(len(plan.timed)):
            stage = f"Trial {number + 1} of {len(plan.timed)}"
            results["trials"].append(self._trials.run(number, partial(begin, stage)))
            yield
        for number in range(len(plan.prompts)):
            for temperature in plan.temperatures:
                begin(f"Acceptance {number + 1} of {len(plan.prompts)}", f"temperature {temperature:g}")
                results["samples"].append(sample_text(self._engine, plan, number, temperature))
                yield
        begin("Losslessness", f"{plan.size.draws:,} draws")
        results["frequencies"] = count_frequencies(self._engine, plan)
        yield
        for backend in backends(pair):
            begin("Cost of a pass", backend)
            results["row_costs"].append(time_rows(pair, backend, plan.size.weights, self._threads))
            yield

    def _empty_results(self) -> Results:
        plan, pair = self._plan, self._engine.pair
        given = ("temperature", "top_k", "top_p", "stop", "raw", "system")
        settings = {
            "target": pair.target_name,
            "draft": pair.draft_name,
            "k": plan.k,
            "ks": plan.ks,
            "seed": plan.seed,
            "drafter": plan.own_drafter,
            "verifier": plan.own_rule,
            **{name: getattr(plan.options, name) for name in given},
            **asdict(plan.size),
            "prompts": len(plan.prompts),
            "trials": len(plan.timed),
        }
        return Results(
            version=VERSION,
            finished=False,
            seconds=0.0,
            settings=cast(Settings, settings),
            machine=describe(pair),
            left_out=plan.left_out + self._trials.left_out,
            trials=[],
            samples=[],
            frequencies=None,
            row_costs=[],
        )
