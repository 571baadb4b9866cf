"""The lab's method beside the newer ones, and where their accepted tokens came from."""

import numpy as np
from matplotlib.figure import Figure

from minispec.lab.measure.speedups import Tally, alpha, runs_of, tallies
from minispec.lab.report.charts import GREEN, GREY, ORANGE, new_chart, speedup_bars
from minispec.lab.report.exhibit import NO_ROUNDS, Exhibit, Table, figure_or_dash
from minispec.lab.results import AUTO, BLOCK, INT8, LOOKUP, PLAIN, Results, Sample, Trial, lab_method

SOURCES = {"draft": "the draft's guess", "runner_up": "its runners-up", "lookup": "lookup"}


def show_methods(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    found, lab = tallies(trials), lab_method(results["settings"]["k"])
    methods = {method: found[method] for method in (lab, BLOCK, INT8, LOOKUP, AUTO) if method in found}
    if not methods:
        return Exhibit(NO_ROUNDS)
    names = {method: method for method in methods} | {lab: f"the lab's, {lab}"}
    ranked = sorted(methods, key=lambda method: -methods[method].speedup)
    finding = "From fastest to slowest: " + "; ".join(f"{names[m]} at {methods[m].speedup:.2f}×" for m in ranked) + "."
    if AUTO in methods:
        draft, runner_up, lookup = accepted = _accepted_from(methods[AUTO])
        finding += (
            f" Of auto's accepted tokens, {draft} came from the draft's first choice, "
            f"{runner_up} from its runners-up and {lookup} from lookup."
            if sum(accepted)
            else " None of auto's tokens was a guess: it drafts only where it expects a gain."
        )
    head = ["method", "tokens a second", "speed-up", "spread", "α", "tokens a pass", "plain decoding's very text"]
    rows = [
        [names[method], f"{tally.pace:.1f}", f"{tally.speedup:.2f}×", tally.range, figure_or_dash(alpha(tally.runs))]
        + [f"{tally.tokens_per_round:.2f}", f"{_same_texts(trials, method)} of {len(trials)}"]
        for method, tally in methods.items()
    ]
    chart = _chart({names[method]: tally for method, tally in methods.items()})
    return Exhibit(finding, chart, [Table(head, rows), *_rules_compared(results["samples"])])


def _accepted_from(tally: Tally) -> list[int]:
    return [sum(run["accepted_from"][source] for run in tally.runs) for source in SOURCES]


def _same_texts(trials: list[Trial], method: str) -> int:
    return sum(runs_of([trial], method)[0]["tokens"] == runs_of([trial], PLAIN)[0]["tokens"] for trial in trials)


def _rules_compared(samples: list[Sample]) -> list[str | Table]:
    rows = []
    for temperature in sorted({sample["temperature"] for sample in samples if sample["rounds"]}):
        group = [sample for sample in samples if sample["temperature"] == temperature]
        rounds = sum(sample["rounds"] for sample in group)
        token, block = (sum(sample["replayed"][rule] for sample in group) / rounds for rule in ("token", "block"))
        rows.append([f"{temperature:g}", str(rounds), f"{token:.2f}", f"{block:.2f}", f"{block / token - 1:+.1%}"])
    lead = (
        "At temperature 0 block verification decides exactly as the token rule does, so a gap in their speeds is "
        "noise. To compare them where they differ, both judged the same guesses, those of the heat map's rounds. "
        "The table gives the tokens that a round yields."
    )
    return [lead, Table(["temperature", "rounds", "token rule", "block verification", "gain"], rows)] if rows else []


def _chart(methods: dict[str, Tally]) -> Figure:
    chart = new_chart(1.5 + 0.5 * len(methods))
    speed, origins = chart.subplots(1, 2, sharey=True)
    speedup_bars(speed, list(methods.values()))
    speed.set_yticks(range(len(methods)), list(methods))
    tokens = np.array([sum(len(run["tokens"]) for run in tally.runs) for tally in methods.values()])
    accepted = np.array([_accepted_from(tally) for tally in methods.values()]).T
    shares = 100 * np.vstack([accepted, tokens - accepted.sum(axis=0)]) / tokens  # [source, method]
    parts = zip([*SOURCES.values(), "the target's own"], (GREEN, "#9bd8c3", ORANGE, GREY), shares, strict=True)
    for (name, colour, share), left in zip(parts, shares.cumsum(axis=0) - shares, strict=True):
        origins.barh(range(len(methods)), share, 0.6, left, color=colour, label=name)
    origins.set(title="Where the tokens came from, %", xlim=(0, 100))
    chart.legend(loc="outside lower center", ncols=4)
    return chart
