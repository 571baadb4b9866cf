"""The lab's timed runs, behind speed, latency and the choice of a draft: which methods, and in what order."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from minispec.engine.api import Engine
from minispec.lab.measure.harness import OurMethod, run_trial, warm_up
from minispec.lab.measure.plan import Plan
from minispec.lab.results import AUTO, BLOCK, HALVED, INT8, ITSELF, LOOKUP, PLAIN, SELF, Trial, fixed_k


class Trials:
    def __init__(self, engine: Engine, plan: Plan) -> None:
        pair, self._plan = engine.pair, plan
        self.stored = stored = engine.with_draft(pair.draft)
        halved = replace(pair.draft, layers=pair.draft.layers[: len(pair.draft.layers) // 2])
        shared = replace(plan.options, drafter="model", k=plan.k, max_tokens=plan.size.timed_tokens, seed=plan.seed)
        self._methods: dict[str, OurMethod] = {}

        def add(name: str, engine: Engine, prefill: bool = False, **changes: Any) -> None:
            self._methods[name] = OurMethod(name, engine, replace(shared, **changes), prefill)

        # Only the runs that the section on latency compares repeat the target's prefill.
        add(PLAIN, engine, prefill=True, drafter="none")
        for k in plan.ks:
            add(fixed_k(k), stored, prefill=k in (plan.ks[0], plan.k, plan.ks[-1]), k=k)
        if pair.ops.tuned:
            add(INT8, engine)
        add(SELF, engine, drafter="self")
        add(HALVED, engine.with_draft(halved))
        add(ITSELF, engine.with_draft(pair.target))
        add(BLOCK, stored, verifier="block")
        add(LOOKUP, engine, drafter="lookup")
        add(AUTO, engine, prefill=True, drafter="auto", k=None)
        if plan.own_drafter is not None:
            add(plan.own_drafter, stored, drafter=plan.own_drafter)
        if plan.own_rule is not None:
            add(plan.own_rule, stored, verifier=plan.own_rule)
        self.left_out = warm_up(self._methods, plan.timed)

    def order(self, number: int) -> list[str]:
        """Shuffled, so that a machine's drift favours no K, with plain decoding first, halfway and last."""
        methods = [name for name in self._methods if name != PLAIN]
        random.Random(number).shuffle(methods)
        half = len(methods) // 2
        return [PLAIN, *methods[:half], PLAIN, *methods[half:], PLAIN]

    def run(self, number: int, begin: Callable[[str], None]) -> Trial:
        entry, seed = self._plan.timed[number], self._plan.seed + number
        methods = [self._methods[name] for name in self.order(number)]
        seeded = [replace(method, options=replace(method.options, seed=seed)) for method in methods]
        prompt = self.stored.pair.encode(*entry.request(self._plan.options))
        return run_trial(seeded, entry, len(prompt), begin)
