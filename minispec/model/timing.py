"""Measuring the r and v of the speed-up formula, and what a pass costs on this machine."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from minispec.model.cache import Reader
from minispec.model.config import Config


class TimedDrafter:
    """A stopwatch around any drafter. The rest of a round is the target's pass and the rule."""

    def __init__(self, drafter: Any) -> None:
        self._drafter, self._seconds = drafter, 0.0

    def propose(self, text: list[int], k: int, chance: Any) -> Any:
        start = perf_counter()
        proposal = self._drafter.propose(text, k, chance)
        self._seconds += perf_counter() - start
        return proposal

    def observe(self, round_: Any) -> None:
        if hasattr(self._drafter, "observe"):
            start = perf_counter()
            self._drafter.observe(round_)
            self._seconds += perf_counter() - start

    def lap(self) -> float:
        """The seconds spent in the drafter since the last lap."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds


class RoundTime(NamedTuple):
    seconds: float
    drafting: float  # the part of them that the drafter took
    guesses: int


class Costs(NamedTuple):
    """In steps of plain decoding."""

    r: float  # drafting one guess
    v: float  # scoring and verifying a round's guesses


def round_seconds(rounds: Sequence[RoundTime]) -> tuple[float, float] | None:
    """r and v in seconds, as medians so that a stall doesn't count. None if no round made a guess."""
    guessing = [each for each in rounds if each.guesses]
    guessing = guessing[1:] or guessing  # the draft's prefill is in the first
    if not guessing:
        return None
    guess = median(each.drafting / each.guesses for each in guessing)
    return guess, median(each.seconds - each.drafting for each in guessing)


def r_and_v(plain: Sequence[RoundTime], speculative: Sequence[RoundTime]) -> Costs | None:
    """From all the rounds of two texts, prefills included. None if either is too short to say."""
    if len(plain) < 2 or (seconds := round_seconds(speculative)) is None:
        return None
    step = median(each.seconds for each in plain[1:])
    return Costs(seconds[0] / step, seconds[1] / step)


def seconds_waited() -> float:
    """How long this process's threads have been ready to run, but had no core. Only Linux says; elsewhere it is 0."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has just ended
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9


def pass_seconds(passes: Sequence[tuple[Reader, int]], text: list[int], repeats: int = 5) -> list[float]:
    """For each (reader, rows), the median time to score that many rows after `text`.

    The passes take turns, so a noisy moment falls on all alike and none finds its weights in the
    CPU's cache more often than decoding would. The first turn, which reads the text, isn't counted.
    """
    for reader, rows in passes:
        reader.reserve(len(text) + rows)
    times: list[list[float]] = [[] for _ in passes]
    for _ in range(1 + repeats):
        for (reader, rows), seconds in zip(passes, times, strict=True):
            start = perf_counter()
            float(reader.score(text + [0] * rows, rows)[-1, 0])  # fetching a number waits for a GPU
            seconds.append(perf_counter() - start)
    return [median(seconds[1:]) for seconds in times]


def first_layers(config: Config, enough: int) -> tuple[int, int]:
    """How many layers, with the output layer, come closest to `enough` weights; and how many they have.

    Once weights overflow the CPU's cache, more layers cost alike and only make a timing take longer.
    """
    layer = config.hidden * (2 * (config.heads + config.kv_heads) * config.head_dim + 3 * config.mlp)
    output = config.hidden * config.vocabulary
    depth = min(config.layers, max(1, round((enough - output) / layer)))
    return depth, output + depth * layer
