"""The timed runs, behind speed, latency and the choice of a draft. A trial is every method on one prompt."""

import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import mean, median

from minispec.engine.generation import Generation, Workspace
from minispec.engine.options import Options
from minispec.lab.measure.plan import Plan
from minispec.lab.results import AUTO, BLOCK, HALVED, INT8, ITSELF, LOOKUP, PLAIN, STORED, Run, Trial, lab_method
from minispec.model.cache import Reader
from minispec.model.timing import pass_seconds

DRAFT_STEPS = 3  # timed in a row, as a round takes them


class Trials:
    def __init__(self, workspace: Workspace, plan: Plan) -> None:
        self._workspace, self._plan = workspace, plan
        pair = workspace.pair
        halved = replace(pair.draft, layers=pair.draft.layers[: len(pair.draft.layers) // 2])
        others = ({INT8: pair.int8_draft} if pair.ops.tuned else {}) | {HALVED: halved, ITSELF: pair.target}
        self._drafts = {name: Reader(model) for name, model in others.items()}

        shared = replace(plan.options, k=plan.k, drafter="model", max_tokens=plan.size.timed_tokens)
        self._methods: dict[str, tuple[Workspace, Options]] = {
            PLAIN: (workspace, replace(shared, drafter="none")),
            **{lab_method(k): (workspace, replace(shared, k=k)) for k in plan.ks},
            **{name: (self._drafting_with(draft), shared) for name, draft in self._drafts.items()},
            BLOCK: (workspace, replace(shared, verifier="block")),
            LOOKUP: (workspace, replace(shared, drafter="lookup")),
            AUTO: (
                self._drafting_with(self._drafts.get(INT8, workspace.draft)),
                replace(shared, drafter="auto", k=None),
            ),
        }

    def order(self, number: int) -> list[str]:
        """Shuffled, so that a machine's drift favours no K, with plain decoding first, halfway and last."""
        methods = [name for name in self._methods if name != PLAIN]
        random.Random(number).shuffle(methods)
        half = len(methods) // 2
        return [PLAIN, *methods[:half], PLAIN, *methods[half:], PLAIN]

    def run(self, number: int, begin: Callable[[str], None]) -> Trial:
        """`begin` is told of the timing of r and v, then of each run."""
        entry = self._plan.timed[number]
        prompt = self._workspace.pair.encode(entry.prompt, self._plan.options)
        begin("r and v")
        target_seconds, draft_seconds = self._time_passes(prompt)
        runs = []
        for method in self.order(number):
            begin(method)
            runs.append(self._time_run(method, entry.prompt, self._plan.seed + number))
        return Trial(
            task=entry.task,
            prompt=entry.prompt,
            prompt_tokens=len(prompt),
            target_seconds=target_seconds,
            draft_seconds=draft_seconds,
            runs=runs,
        )

    def _drafting_with(self, draft: Reader) -> Workspace:
        workspace = Workspace(self._workspace.pair)
        workspace.target, workspace.draft = self._workspace.target, draft
        return workspace

    def _time_passes(self, prompt: list[int]) -> tuple[list[float], dict[str, float]]:
        """This also warms the passes up, which is why it comes before the runs."""
        target, drafts = self._workspace.target, {STORED: self._workspace.draft} | self._drafts
        rows = max(self._plan.ks) + 1
        for reader in (target, *drafts.values()):  # so that no run pays for growing a cache that the rest use
            reader.reserve(min(len(prompt) + self._plan.size.timed_tokens + rows, target.context))
        # Every r and v is divided by the time of one row, so that is timed among the others, again and again.
        passes = [(target, n) for many in range(2, rows + 1) for n in ([1, many] if many % 3 == 2 else [many])]
        passes += [(draft, 1) for draft in drafts.values() for _ in range(DRAFT_STEPS)]
        times = defaultdict(list)
        for timed, seconds in zip(passes, pass_seconds(passes, prompt, self._plan.size.repeats), strict=True):
            times[timed].append(seconds)
        steps = {name: mean(times[draft, 1]) for name, draft in drafts.items()}
        return [median(times[target, n]) for n in range(1, rows + 1)], steps

    def _time_run(self, method: str, prompt: str, seed: int) -> Run:
        workspace, options = self._methods[method]
        workspace.clear()
        generation = Generation(workspace, prompt, replace(options, seed=seed))
        steps = [(step.seconds, len(step.tokens), len(step.round.tokens)) for step in generation]
        seconds, delivered, decided = zip(*steps, strict=True)
        completion = generation.completion()
        return Run(
            method=method,
            seconds=list(seconds),
            delivered=list(delivered),
            decided=list(decided),
            accepted=completion.stats.accepted,
            examined=completion.stats.examined,
            accepted_from=completion.stats.accepted_from,
            tokens=completion.tokens,
        )
