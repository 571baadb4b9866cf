"""The lab's two questions on latency: is the prefill longer, and how much shorter is the mean decode latency?"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from minispec.lab.measure.speedups import Comparison, comparisons, noise, prefill_ratio, prefills, runs_of
from minispec.lab.report.charts import BLUE, GREEN, GREY, INK, new_chart
from minispec.lab.report.exhibit import Exhibit, Table
from minispec.lab.report.ranking import too_noisy
from minispec.lab.results import AUTO, PLAIN, Results, Run, Trial, fixed_k

COLOURS = (GREY, BLUE, GREEN)  # plain decoding, fixed K, auto
SAME_PREFILL = 1.05  # a ratio below this is no difference, however quiet the machine


def gaps(runs: list[Run]) -> list[float]:
    """Milliseconds before each later token. A round's first token waits for all of it, and the others not at all."""
    rounds = [pair for run in runs for pair in zip(run["seconds"][1:], run["delivered"][1:], strict=True)]
    return [gap for seconds, tokens in rounds for gap in [1000 * seconds] + [0.0] * (tokens - 1)]


def show_latency(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    fixed, every_k = fixed_k(results["settings"]["k"]), list(map(fixed_k, results["settings"]["ks"]))
    # The prefill comes before any round, so the runs at every K are samples of one distribution.
    groups = {PLAIN: [PLAIN], fixed: every_k, AUTO: [AUTO]}
    first = {name: [1000 * each for each in prefills(runs_of(trials, *group))] for name, group in groups.items()}
    found = comparisons(trials, groups)

    finding = f"Is the prefill longer? {_prefill_answer(trials, every_k)}"
    if fixed in found:
        finding += f" How much shorter is the mean decode latency? {_decode_answer(trials, found, fixed)}"
    rows = [
        [name, _ms(np.median(first[name])), _ms(1000 / each.speed)]
        + [_ms(gap) for gap in np.percentile(gaps(each.runs), [50, 95, 100])]
        for name, each in found.items()
    ]
    head = ["method", "median prefill", "mean decode latency", "median gap", "95th percentile", "longest gap"]
    details: list[str | Table] = [Table(head, rows), _bursts(found, fixed)] if fixed in found else []
    return Exhibit(finding, _chart(trials, first, found), [*details])


def _prefill_answer(trials: list[Trial], methods: list[str]) -> str:
    ratio = prefill_ratio(trials, methods) or 1.0
    plain = [prefills(runs_of([trial], PLAIN)) for trial in trials]
    margin = max(SAME_PREFILL, *(max(times) / min(times) for times in plain))
    measured = f"with a draft, the first token took {ratio:.2f}× plain decoding's time"
    if too_noisy(trials):
        return f"Too noisy to say: {measured}."
    if ratio > margin:
        return f"It was in this run: {measured}, though the target does the same work."
    return f"No: {measured}" + (", which is within the noise." if ratio > 1 / margin else ".")


def _decode_answer(trials: list[Trial], found: dict[str, Comparison], fixed: str) -> str:
    speedup, margin = found[fixed].speedup, noise(trials)
    ours, plain = 1000 / found[fixed].speed, 1000 * speedup / found[fixed].speed
    measured = f"{_ms(ours)} a token at {fixed}, against {_ms(plain)}"
    if too_noisy(trials):
        return f"Too noisy to say: {measured}."
    if 1 / margin <= speedup <= margin:
        return f"The difference is within the noise: {measured}."
    return f"By {1 - 1 / speedup:.0%}: {measured}." if speedup > 1 else f"It is longer here: {measured}."


def _bursts(found: dict[str, Comparison], fixed: str) -> str:
    waits = gaps(found[fixed].runs)
    return (
        f"The mean hides the bursts. At {fixed}, {waits.count(0) / len(waits):.0%} of the tokens arrive together with "
        "the one before, and each of the others waits for a whole round. The draft has a prefill too. It comes after "
        "the first token, so it lengthens the first round and counts as decode latency."
    )


def _ms(value: float | np.floating) -> str:
    return f"{value:.2f} ms" if 0 < value < 10 else f"{value:,.0f} ms"


def _chart(trials: list[Trial], first: dict[str, list[float]], found: dict[str, Comparison]) -> Figure:
    colours = dict(zip(first, COLOURS, strict=True))
    chart = new_chart(8.2 if found else 1.9)
    panels = chart.subplots(4, height_ratios=[2, 2, 3, 3]) if found else [chart.subplots()]
    _prefills(panels[0], first)
    if found:
        _mean_latencies(panels[1], found, colours)
        _gaps(panels[2], found, colours)
        longest = max(trials, key=lambda trial: len(runs_of([trial], PLAIN)[0]["tokens"]))
        _arrivals(panels[3], [runs_of([longest], method)[0] for method in colours])
        chart.legend(loc="outside lower center", ncols=3)
    return chart


def _prefills(axes: Axes, first: dict[str, list[float]]) -> None:
    for row, (waits, colour) in enumerate(zip(first.values(), COLOURS, strict=True)):
        axes.plot(waits, row + np.linspace(-0.2, 0.2, len(waits)), "o", ms=4, color=colour, alpha=0.7)
        axes.vlines(np.median(waits), row - 0.35, row + 0.35, color=INK)
    axes.set_yticks(range(len(first)), [PLAIN, "any K", AUTO])
    axes.set(title="Prefill latency (line: median)", xlabel="ms to the first token", ylim=(len(first) - 0.5, -0.5))
    axes.set_xlim(0, 1.08 * max(map(max, first.values())))


def _mean_latencies(axes: Axes, found: dict[str, Comparison], colours: dict[str, str]) -> None:
    means = [1000 / each.speed for each in found.values()]
    bars = axes.barh(list(found), means, 0.65, color=[colours[name] for name in found])
    axes.bar_label(bars, [_ms(each) for each in means], padding=4)
    axes.set(title="Mean decode latency", xlabel="ms a token", xlim=(0, 1.25 * max(means)))
    axes.invert_yaxis()


def _gaps(axes: Axes, found: dict[str, Comparison], colours: dict[str, str]) -> None:
    for name, each in found.items():
        axes.ecdf(gaps(each.runs), color=colours[name], lw=2)
    axes.set(title="Share of the tokens that waited no longer", xlabel="ms after the token before")
    axes.set_yticks([0, 0.25, 0.5, 0.75, 0.95], ["0", "25%", "50%", "75%", "95%"])
    axes.update_datalim([(0, 0)])
    axes.set_ylim(0, 1.02)
    axes.grid(axis="y")


def _arrivals(axes: Axes, runs: list[Run]) -> None:
    for run, colour in zip(runs, COLOURS, strict=True):
        times, tokens = 1000 * np.cumsum([0, *run["seconds"]]), np.cumsum([0, *run["delivered"]])
        axes.step(times, tokens, where="post", color=colour, lw=2, label=run["method"])
    axes.set(title="One request: a round's tokens arrive together", xlabel="ms after the request", ylabel="tokens")
    axes.set(xlim=(0, None), ylim=(0, None))
