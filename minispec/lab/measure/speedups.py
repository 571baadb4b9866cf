"""The timed runs of one method, summed up over the trials."""

from dataclasses import dataclass
from statistics import median

from minispec.lab.results import PLAIN, Run, Trial


def runs_of(trials: list[Trial], *methods: str) -> list[Run]:
    return [run for trial in trials for run in trial["runs"] if run["method"] in methods]


def pace(runs: list[Run]) -> float | None:
    """Tokens a second after the first; None if every text ended with its first."""
    tokens = sum(sum(run["delivered"][1:]) for run in runs)
    return tokens / sum(sum(run["seconds"][1:]) for run in runs) if tokens else None


def alpha(runs: list[Run]) -> float | None:
    examined = sum(run["examined"] for run in runs)
    return sum(run["accepted"] for run in runs) / examined if examined else None


def r_of(trials: list[Trial], draft: str) -> float:
    return median(trial["draft_seconds"][draft] / trial["target_seconds"][0] for trial in trials)


def v_of(trials: list[Trial], k: int) -> float:
    return median(trial["target_seconds"][k] / trial["target_seconds"][0] for trial in trials)


@dataclass(frozen=True)
class Tally:
    runs: list[Run]
    pace: float
    speedup: float  # over plain decoding, all trials together
    spread: list[float]  # each run against plain decoding in its own trial

    @property
    def rounds(self) -> int:
        return sum(len(run["seconds"]) - 1 for run in self.runs)

    @property
    def tokens_per_round(self) -> float:
        return sum(sum(run["delivered"][1:]) for run in self.runs) / self.rounds

    @property
    def range(self) -> str:
        return f"{min(self.spread):.2f}–{max(self.spread):.2f}"


def tallies(trials: list[Trial]) -> dict[str, Tally]:
    """By method. A trial counts for a method only if both it and plain decoding got beyond the first token."""
    found = {}
    for method in dict.fromkeys(run["method"] for trial in trials for run in trial["runs"]):
        usable = [trial for trial in trials if pace(runs_of([trial], PLAIN)) and pace(runs_of([trial], method))]
        runs = runs_of(usable, method)
        if (own := pace(runs)) and (plain := pace(runs_of(usable, PLAIN))):
            paces = [(pace([run]), pace(runs_of([t], PLAIN))) for t in usable for run in runs_of([t], method)]
            found[method] = Tally(runs, own, own / plain, [one / base for one, base in paces if one and base])
    return found
