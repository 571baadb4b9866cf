"""How long a reader waits: for the first token, and from each token to the next."""

import numpy as np
from matplotlib.axes import Axes

from minispec.lab.measure.speedups import runs_of
from minispec.lab.report.charts import BLUE, GREEN, GREY, INK, new_chart
from minispec.lab.report.exhibit import Exhibit, Table
from minispec.lab.results import AUTO, PLAIN, Results, Run, lab_method

COLOURS = (GREY, BLUE, GREEN)  # plain decoding, the lab's method, auto


def gaps(runs: list[Run]) -> list[float]:
    """Milliseconds before each later token. A round's first token waits for all of it, and the others not at all."""
    rounds = [pair for run in runs for pair in zip(run["seconds"][1:], run["delivered"][1:], strict=True)]
    return [gap for seconds, tokens in rounds for gap in [1000 * seconds] + [0.0] * (tokens - 1)]


def show_latency(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    lab = lab_method(results["settings"]["k"])
    methods = [PLAIN, lab, AUTO]
    # The first token comes before any round, so the runs at every K are samples of one distribution.
    groups = {PLAIN: [PLAIN], "any K": list(map(lab_method, results["settings"]["ks"])), AUTO: [AUTO]}
    first = {name: [1000 * run["seconds"][0] for run in runs_of(trials, *group)] for name, group in groups.items()}
    later = {method: gaps(runs_of(trials, method)) for method in methods}

    chart = new_chart(6.6)
    panels = chart.subplot_mosaic([["first", "later"], ["arrivals", "arrivals"]])
    _first_tokens(panels["first"], first)
    _later_tokens(panels["later"], later)
    longest = max(trials, key=lambda trial: len(runs_of([trial], PLAIN)[0]["tokens"]))
    _arrivals(panels["arrivals"], [runs_of([longest], method)[0] for method in methods])

    finding = (
        f"The first token takes a median of {_ms(np.median(first[PLAIN]))} in plain decoding "
        f"and {_ms(np.median(first['any K']))} with speculation."
    )
    if later[PLAIN] and later[lab]:
        finding += (
            f" Later, plain decoding's gaps have a median of {_ms(np.median(later[PLAIN]))} and a 95th percentile of "
            f"{_ms(np.percentile(later[PLAIN], 95))}. At {lab}, {later[lab].count(0) / len(later[lab]):.0%} of the "
            f"tokens arrive together with the one before; the median is {_ms(np.median(later[lab]))} "
            f"and the 95th percentile {_ms(np.percentile(later[lab], 95))}."
        )
    rows = [
        [f"{kind}, {name}", str(len(waits)), *map(_ms, [np.mean(waits), *np.percentile(waits, [50, 95, 100])])]
        for kind, group in (("first token", first), ("later tokens", later))
        for name, waits in group.items()
        if waits
    ]
    return Exhibit(finding, chart, [Table(["wait", "count", "mean", "median", "95th percentile", "longest"], rows)])


def _ms(value: float | np.floating) -> str:
    return f"{value:.2f} ms" if 0 < value < 10 else f"{value:,.0f} ms"


def _first_tokens(axes: Axes, first: dict[str, list[float]]) -> None:
    for row, (waits, colour) in enumerate(zip(first.values(), COLOURS, strict=True)):
        axes.plot(waits, row + np.linspace(-0.2, 0.2, len(waits)), "o", ms=4, color=colour, alpha=0.7)
        axes.vlines(np.median(waits), row - 0.32, row + 0.32, color=INK)
    axes.set_yticks(range(len(first)), list(first))
    axes.set(title="First token (line: median)", xlabel="ms after the request", ylim=(len(first) - 0.5, -0.5))
    axes.set_xlim(0, 1.08 * max(map(max, first.values())))


def _later_tokens(axes: Axes, later: dict[str, list[float]]) -> None:
    for waits, colour in zip(later.values(), COLOURS, strict=True):
        if waits:
            axes.ecdf(waits, color=colour, lw=2)
    axes.set(title="Later tokens", xlabel="ms after the token before", ylabel="share that waited no longer")
    axes.set_yticks([0, 0.25, 0.5, 0.75, 0.95], ["0", "25%", "median", "75%", "95%"])
    axes.update_datalim([(0, 0)])
    axes.set_ylim(0, 1.02)
    axes.grid(axis="y")


def _arrivals(axes: Axes, runs: list[Run]) -> None:
    for run, colour in zip(runs, COLOURS, strict=True):
        times, tokens = 1000 * np.cumsum([0, *run["seconds"]]), np.cumsum([0, *run["delivered"]])
        axes.step(times, tokens, where="post", color=colour, lw=2, label=run["method"])
    axes.set(title="One request: a round's tokens arrive together", xlabel="ms after the request", ylabel="tokens")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(loc="upper left")
