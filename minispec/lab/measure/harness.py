"""The timing harness behind `lab`, `bench` and the scripts.

A *run* is one timed completion. A *trial* runs every method on one prompt, one straight after another, so that a
busy moment slows them all alike. `speedups.py` sums trials up.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mean
from time import perf_counter
from typing import Protocol

from minispec.common.errors import MinispecError
from minispec.engine.auto_setup import count_as_well_used
from minispec.engine.generation import Generation, Step
from minispec.engine.methods import AUTO, SELF, takes_k
from minispec.engine.options import Options, drafter_of
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import Entry
from minispec.engine.workspace import Workspace
from minispec.lab.results import Run, Trial
from minispec.model.cache import Reader
from minispec.sampling import Logits

AUTO_WARM_UP = 8  # rounds; auto times a plain step before it guesses at all


class Method(Protocol):
    name: str

    def run(self, entry: Entry) -> Run: ...


class TimedReader(Reader):
    """A target that notes when its last pass began. In a round, that is when the drafting ended."""

    began = 0.0

    def score(self, text: list[int], n: int = 1) -> Logits:
        self.began = perf_counter()
        return super().score(text, n)


def timed_workspace(pair: Pair) -> Workspace:
    workspace = Workspace(pair)
    workspace.target = TimedReader(pair.target)
    return workspace


@dataclass
class OurMethod:
    """One of minispec's methods, or the user's. Its drafts always start from empty caches."""

    name: str
    workspace: Workspace  # from `timed_workspace`
    options: Options
    prefill: bool = True  # if False, the target reuses what it has of the prompt, which saves the wait for a prefill

    def run(self, entry: Entry) -> Run:
        target = self.workspace.target
        assert isinstance(target, TimedReader)
        cached = [] if self.prefill else list(target.tokens)
        self.workspace.clear()
        target.tokens = cached  # clearing only moves a length, so their keys and values are still there

        generation = Generation(self.workspace, *entry.request(self.options))
        seconds, delivered, parts = [], [], []
        for step in generation:
            parts.append(_split(step, scoring=perf_counter() - target.began))
            seconds.append(step.seconds)
            delivered.append(len(step.tokens))
        completion = generation.completion()
        stats = completion.stats

        # The first round doesn't count towards r and v if there is another: the draft's prefill is in it.
        rounds = [part for part in parts[2:] or parts[1:] if part.guesses and takes_k(drafter_of(self.options))]
        return Run(
            method=self.name,
            tokens=completion.tokens,
            seconds=seconds,
            delivered=delivered,
            reused_tokens=stats.reused_tokens,
            rounds=stats.rounds,
            drafted=stats.drafted,
            examined=stats.examined,
            accepted=stats.accepted,
            accepted_from=stats.accepted_from,
            guess_seconds=mean(part.drafting / part.guesses for part in rounds) if rounds else None,
            scoring_seconds=mean(part.scoring for part in rounds) if rounds else None,
        )


@dataclass(frozen=True)
class _Parts:
    guesses: int
    drafting: float
    scoring: float  # and verifying, just as a plain step includes drawing its token


def _split(step: Step, scoring: float) -> _Parts:
    return _Parts(len(step.round.guesses), max(0.0, step.seconds - scoring), scoring)


def warm_up(methods: dict[str, OurMethod], entries: Iterable[Entry], strict: bool = False) -> list[str]:
    """Run each method briefly, so that no trial pays for loading, compiling or growing the target's cache.

    A self-draft that can't be made is removed from `methods`, unless `strict`. The result is a note on that.
    """
    first = next(iter(methods.values()))
    pair, options = first.workspace.pair, first.options
    longest = max(len(pair.encode(*entry.request(options))) for entry in entries)
    first.workspace.target.reserve(min(longest + options.max_tokens + 32, pair.config.context))
    left_out = []
    for name, method in list(methods.items()):
        rounds = 1
        if drafter_of(method.options) == AUTO:
            rounds = AUTO_WARM_UP
            count_as_well_used(method.workspace.timings)
        try:
            list(islice(Generation(method.workspace, "Hello", method.options), 1 + rounds))
        except MinispecError as error:
            if method.options.drafter != SELF or strict:
                raise
            del methods[name]
            left_out.append(f"The self-draft is left out: {error}.")
    return left_out


def run_trial(
    methods: Iterable[Method], entry: Entry, prompt_tokens: int, begin: Callable[[str], None] = lambda name: None
) -> Trial:
    """`begin` is told each method's name before its run."""
    runs = []
    for method in methods:
        begin(method.name)
        runs.append(method.run(entry))
    return Trial(task=entry.task, prompt=entry.text, prompt_tokens=prompt_tokens, runs=runs)


def rotated(methods: Mapping[str, Method], turn: int) -> list[Method]:
    """Each method takes its turn at going first, so that none always follows the same neighbour."""
    order, first = list(methods.values()), turn % len(methods)
    return order[first:] + order[:first]


def run_trials(
    pair: Pair, methods: Mapping[str, Method], entries: Sequence[Entry], options: Options
) -> Iterator[Trial]:
    for turn, entry in enumerate(entries):
        yield run_trial(rotated(methods, turn), entry, len(pair.encode(*entry.request(options))))
