"""Fixed K beside the newer methods and the user's own, and where their accepted tokens came from."""

from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from minispec.lab.measure.speedups import Comparison, alpha, comparisons, same_texts, tokens_per_round
from minispec.lab.report.charts import BLUE, GREEN, GREY, ORANGE, PURPLE, labels, new_chart, speedup_bars
from minispec.lab.report.exhibit import NO_ROUNDS, Exhibit, Table, figure_or_dash, listed
from minispec.lab.report.ranking import ranking
from minispec.lab.results import AUTO, BLOCK, INT8, LOOKUP, SELF, Results, Sample, fixed_k, own_methods

OWN = "own"  # any source of guesses that isn't built in
SOURCES = {
    "draft": ("the draft", GREEN),
    "runner_up": ("runners-up", "#9bd8c3"),
    "lookup": ("lookup", ORANGE),
    "self": ("the self-draft", BLUE),
    OWN: ("your drafter", PURPLE),
}
RULE_NAMES = {"token": "token rule", "block": BLOCK}


def show_methods(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    stored, own = fixed_k(results["settings"]["k"]), own_methods(results, "drafter", "verifier")
    if not (found := comparisons(trials, [stored, INT8, BLOCK, LOOKUP, SELF, AUTO, *own])):
        return Exhibit(NO_ROUNDS)
    names = {method: method for method in found} | {stored: "fixed K, as stored", INT8: "fixed K, int8"}

    finding = "Fixed K beside the other methods. " + ranking(found, trials, lambda method: f"“{names[method]}”")
    for method in own:
        if method in found:
            yielded = (figure_or_dash(tokens_per_round(found[each].runs)) for each in (method, stored) if each in found)
            finding += f" Your {method} ran at {found[method].speedup:.2f}×, and its tokens a round are "
            finding += " against fixed K's ".join(yielded) + "."
    if AUTO in found:
        counts = [f"{count} from {SOURCES[source][0]}" for source, count in _accepted_from(found[AUTO]).items()]
        finding += f" auto's accepted guesses: {listed(counts)}." if counts else " None of auto's tokens was a guess."
    head = ["method", "tokens a second", "speed-up", "range", "α", "tokens a round", "same text as plain"]
    rows = [
        [names[method], f"{each.speed:.1f}", f"{each.speedup:.2f}×", each.range, figure_or_dash(alpha(each.runs))]
        + [figure_or_dash(tokens_per_round(each.runs)), f"{same_texts(trials, method)} of {len(trials)}"]
        for method, each in found.items()
    ]
    chart = _chart({names[method]: each for method, each in found.items()})
    return Exhibit(finding, chart, [Table(head, rows), *_rules_compared(results["samples"])])


def _accepted_from(found: Comparison) -> Counter[str]:
    """Only the sources that had a guess accepted."""
    counts: Counter[str] = Counter()
    for run in found.runs:
        for source, count in run["accepted_from"].items():
            counts[source if source in SOURCES else OWN] += count
    return +counts


def _rules_compared(samples: list[Sample]) -> list[str | Table]:
    if not (samples := [sample for sample in samples if sample["rounds"]]):
        return []
    rules, rows = list(samples[0]["replayed"]), []
    for temperature in sorted({sample["temperature"] for sample in samples}):
        group = [sample for sample in samples if sample["temperature"] == temperature]
        rounds = sum(sample["rounds"] for sample in group)
        token, *others = (sum(sample["replayed"][rule] for sample in group) / rounds for rule in rules)
        gains = [f"{other:.2f} ({other / token - 1:+.1%})" for other in others]
        rows.append([f"{temperature:g}", str(rounds), f"{token:.2f}", *gains])
    lead = (
        "Timings can't tell rules apart, and at temperature 0 all lossless rules decide alike. So every rule also "
        "judged the same guesses, those of the heat map's rounds. The table gives each rule's tokens a round."
    )
    return [lead, Table(["temperature", "rounds", *(RULE_NAMES.get(rule, rule) for rule in rules)], rows)]


def _chart(methods: dict[str, Comparison]) -> Figure:
    chart, rows = new_chart(2.0 + 0.6 * len(methods)), range(len(methods))
    speed, origins = chart.subplots(2, sharey=True)
    speedup_bars(speed, list(methods.values()))
    speed.set_yticks(rows, labels(list(methods), 18))

    tokens = np.array([sum(len(run["tokens"]) for run in each.runs) for each in methods.values()])
    accepted, left = [_accepted_from(each) for each in methods.values()], np.zeros(len(methods))
    for source, (name, colour) in SOURCES.items():
        shares = 100 * np.array([counts[source] for counts in accepted]) / tokens
        if shares.any():
            origins.barh(rows, shares, 0.6, left, color=colour, label=name)
            left = left + shares
    origins.barh(rows, 100 - left, 0.6, left, color=GREY, label="the target")
    origins.set(title="Where the tokens came from, %", xlim=(0, 100))
    chart.legend(loc="outside lower center", ncols=3)
    return chart
