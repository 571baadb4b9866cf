"""Summing trials up. Every speed-up that minispec prints is the one defined here.

A run's *speed* is its tokens after the first, over the time after the first. A method's *speed-up* is the geometric
mean, over the trials, of its speed divided by plain decoding's on the same prompt.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, mean

from minispec.lab.results import PLAIN, Run, Trial

TOO_NOISY = 1.25  # plain decoding's fastest run of a prompt over its slowest


def runs_of(trials: Iterable[Trial], *methods: str) -> list[Run]:
    return [run for trial in trials for run in trial["runs"] if run["method"] in methods]


def speed(runs: Sequence[Run]) -> float | None:
    """In tokens a second; None if every text ended with its first token."""
    tokens = sum(sum(run["delivered"][1:]) for run in runs)
    return tokens / sum(sum(run["seconds"][1:]) for run in runs) if tokens else None


def alpha(runs: Sequence[Run]) -> float | None:
    examined = sum(run["examined"] for run in runs)
    return sum(run["accepted"] for run in runs) / examined if examined else None


def tokens_per_round(runs: Sequence[Run]) -> float | None:
    rounds = sum(run["rounds"] or 0 for run in runs)
    return sum(sum(run["delivered"][1:]) for run in runs) / rounds if rounds else None


def same_texts(trials: Iterable[Trial], method: str, baseline: str = PLAIN) -> int:
    """In how many trials the method wrote exactly the baseline's tokens."""
    return sum(runs_of([trial], method)[0]["tokens"] == runs_of([trial], baseline)[0]["tokens"] for trial in trials)


def prefill_ratio(trials: Iterable[Trial], methods: Sequence[str], baseline: str = PLAIN) -> float | None:
    """The methods' time to the first token over the baseline's, in the runs that read the whole prompt."""
    ratios = []
    for trial in trials:
        ours, theirs = prefills(runs_of([trial], *methods)), prefills(runs_of([trial], baseline))
        if ours and theirs:
            ratios.append(mean(ours) / mean(theirs))
    return geometric_mean(ratios) if ratios else None


def prefills(runs: Iterable[Run]) -> list[float]:
    return [run["seconds"][0] for run in runs if not run["reused_tokens"]]


@dataclass(frozen=True)
class Comparison:
    """One method against the baseline."""

    runs: list[Run]
    speeds: list[float]  # one for each trial
    ratios: list[float]  # those speeds over the baseline's
    r: float | None  # the time to draft a guess, in plain steps; None without a fixed K
    v: float | None  # the time to score and verify a round's guesses, likewise

    @property
    def speed(self) -> float:
        return geometric_mean(self.speeds)

    @property
    def speedup(self) -> float:
        return geometric_mean(self.ratios)

    @property
    def range(self) -> str:
        return f"{min(self.ratios):.2f}–{max(self.ratios):.2f}"


def compare(trials: Iterable[Trial], method: str, baseline: str = PLAIN) -> Comparison | None:
    """A trial counts only if both texts went beyond their first token. None if no trial does."""
    counted, speeds, ratios, rs, vs = [], [], [], [], []
    for trial in trials:
        runs = runs_of([trial], method)
        ours, theirs = speed(runs), speed(runs_of([trial], baseline))
        if not ours or not theirs:
            continue
        counted += runs
        speeds.append(ours)
        ratios.append(ours / theirs)
        for run in runs:
            if run["guess_seconds"] is not None and run["scoring_seconds"] is not None:
                rs.append(run["guess_seconds"] * theirs)
                vs.append(run["scoring_seconds"] * theirs)
    return Comparison(counted, speeds, ratios, mean(rs) if rs else None, mean(vs) if vs else None) if counted else None


def comparisons(trials: Sequence[Trial], methods: Iterable[str]) -> dict[str, Comparison]:
    """Those of the methods that can be compared with plain decoding."""
    return {method: found for method in methods if (found := compare(trials, method))}


def plain_ratios(trial: Trial) -> list[float]:
    """Each plain run's speed over that of them all. They do the same work, so any difference is noise."""
    runs = runs_of([trial], PLAIN)
    together = speed(runs)
    return [own / together for run in runs if together and (own := speed([run]))]


def noise(trials: Iterable[Trial]) -> float:
    """Plain decoding's fastest run of a prompt over its slowest, as a geometric mean over the trials."""
    spreads = [max(ratios) / min(ratios) for trial in trials if (ratios := plain_ratios(trial))]
    return geometric_mean(spreads) if spreads else 1.0
