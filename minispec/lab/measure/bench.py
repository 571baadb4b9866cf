"""Timing methods side by side: each prompt is run by all of them in turn, so that noise falls on all alike."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from minispec.engine.generation import Generation, Workspace
from minispec.engine.options import Options
from minispec.engine.prompt_file import Entry

METHODS = {  # a name's drafter and verifier
    "plain": ("none", None),
    "model": ("model", "token"),
    "model+block": ("model", "block"),
    "lookup": ("lookup", "token"),
    "lookup+block": ("lookup", "block"),
    "auto": ("auto", None),
}


@dataclass(frozen=True)
class Timing:
    tokens: list[int]
    ttft_s: float
    decode_tokens_per_s: float | None
    details: dict[str, Any]

    @property
    def seconds(self) -> float:
        return self.ttft_s + ((len(self.tokens) - 1) / self.decode_tokens_per_s if self.decode_tokens_per_s else 0)


@dataclass(frozen=True)
class Trial:
    """One prompt, run once by every method."""

    task: str
    timings: dict[str, Timing]


Method = Callable[[str], Timing]


def our_method(workspace: Workspace, options: Options, name: str) -> Method:
    drafter, verifier = METHODS[name]
    options = replace(options, drafter=drafter, verifier=verifier)

    def run(prompt: str) -> Timing:
        workspace.clear()
        completion = Generation(workspace, prompt, options).completion()
        stats = asdict(completion.stats)
        return Timing(completion.tokens, stats.pop("ttft_s"), stats.pop("decode_tokens_per_s"), stats)

    return run


def trials(methods: Mapping[str, Method], entries: Sequence[Entry]) -> Iterator[Trial]:
    names = list(methods)
    for turn, entry in enumerate(entries):
        first = turn % len(names)  # nobody is always first, or always after the same neighbour's leftovers
        timings = {name: methods[name](entry.prompt) for name in names[first:] + names[:first]}
        yield Trial(entry.task, {name: timings[name] for name in names})


def summary(done: Sequence[Trial], baseline: str) -> list[dict[str, Any]]:
    """A row for each task and method. The rows whose task is None cover every prompt."""
    groups = {task: [trial for trial in done if trial.task == task] for task in {t.task: None for t in done}}
    return [
        {"task": task, "method": method, **_compared(group, method, baseline)}
        for task, group in (*groups.items(), (None, done))
        for method in done[0].timings
    ]


def _compared(group: Sequence[Trial], method: str, baseline: str) -> dict[str, Any]:
    pairs = [(trial.timings[method], trial.timings[baseline]) for trial in group]
    speeds = [
        (a.decode_tokens_per_s, b.decode_tokens_per_s)
        for a, b in pairs
        if a.decode_tokens_per_s and b.decode_tokens_per_s
    ]
    ratios = [ours / theirs for ours, theirs in speeds]
    alike = [(ours, theirs) for ours, theirs in pairs if ours.tokens == theirs.tokens]
    return {
        "runs": len(pairs),
        "tokens_per_s": statistics.geometric_mean(ours for ours, _ in speeds) if speeds else None,
        "speedup": statistics.geometric_mean(ratios) if ratios else None,
        "speedup_min": min(ratios, default=None),
        "speedup_max": max(ratios, default=None),
        "ttft_ratio": statistics.geometric_mean(ours.ttft_s / theirs.ttft_s for ours, theirs in pairs),
        "same_text": len(alike),
        "worst_time_ratio": max((ours.seconds / theirs.seconds for ours, theirs in alike), default=None),
    }
