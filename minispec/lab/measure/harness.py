"""The timing harness behind `lab`, `bench` and the scripts.

A *run* is one timed completion. A *trial* runs every method on one prompt, one straight after another, so that a
busy moment slows them all alike. `speedups.py` sums trials up.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Protocol

from minispec.common.errors import MinispecError
from minispec.engine.api import Engine
from minispec.engine.methods import SELF, takes_k
from minispec.engine.options import Options, drafter_of
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import Entry
from minispec.lab.results import Run, Trial


class Method(Protocol):
    name: str

    def run(self, entry: Entry) -> Run: ...


@dataclass
class OurMethod:
    """One of minispec's methods, or the user's. Its drafts always start from empty caches."""

    name: str
    engine: Engine
    options: Options
    prefill: bool = True  # if False, the target reuses what it has of the prompt, which saves the wait for a prefill

    def run(self, entry: Entry) -> Run:
        self.engine.forget(drafts_only=not self.prefill)
        fixed_k = takes_k(drafter_of(self.options))
        with self.engine.start(self.engine.request(*entry.request(self.options)), timed=fixed_k) as generation:
            delivered = [len(step.tokens) for step in generation]
            completion = generation.completion()
        stats, timings = completion.stats, generation.timings

        # The first round doesn't count towards r and v if there is another: the draft's prefill is in it.
        rounds = [timing for timing in timings[2:] or timings[1:] if timing.guesses and fixed_k]
        return Run(
            method=self.name,
            tokens=completion.tokens,
            seconds=[timing.seconds for timing in timings],
            delivered=delivered,
            reused_tokens=stats.reused_tokens,
            rounds=stats.rounds,
            drafted=stats.drafted,
            examined=stats.examined,
            accepted=stats.accepted,
            accepted_from=stats.accepted_from,
            guess_seconds=mean(part.drafting / part.guesses for part in rounds) if rounds else None,
            scoring_seconds=mean(part.seconds - part.drafting for part in rounds) if rounds else None,
        )


def warm_up(methods: dict[str, OurMethod], entries: Iterable[Entry], strict: bool = False) -> list[str]:
    """Run each method briefly, so that no trial pays for loading, compiling or growing the target's cache.

    A self-draft that can't be made is removed from `methods`, unless `strict`. The result is a note on that.
    """
    first = next(iter(methods.values()))
    longest = max(first.engine.request(*entry.request(first.options)).end for entry in entries)
    left_out = []
    for name, method in list(methods.items()):
        try:
            method.engine.warm_up(method.options, longest + 32)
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
