"""Speed against K on each trial's prompt, beside the two formulas."""

from dataclasses import dataclass
from statistics import geometric_mean, mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from minispec.lab.measure.speedups import alpha, compare, plain_ratios, runs_of, tokens_per_round
from minispec.lab.report.charts import BLUE, GREEN, GREY, ORANGE, labels, new_chart
from minispec.lab.report.exhibit import NO_ROUNDS, Exhibit, Table, figure_or_dash
from minispec.lab.report.ranking import fastest, plain_range, ranking, too_noisy
from minispec.lab.results import Results, Trial, fixed_k
from minispec.theory import speedup

TOLERANCE = 0.15


@dataclass(frozen=True)
class Point:
    """One K on one prompt."""

    measured: float
    r: float
    v: float
    lab: float  # the lab's formula, which takes v = 1
    corrected: float


@dataclass(frozen=True)
class Curve:
    trial: Trial
    alpha: float
    points: dict[int, Point]  # by K


def curve_of(trial: Trial, ks: list[int]) -> Curve | None:
    """The formulas get one α, pooled over the prompt's runs, and the r and v of each K's own rounds."""
    rate, points = alpha(runs_of([trial], *map(fixed_k, ks))), {}
    if rate is None:
        return None
    for k in ks:
        if (found := compare([trial], fixed_k(k))) and found.r is not None and found.v is not None:
            r, v = found.r, found.v
            points[k] = Point(found.speedup, r, v, speedup(rate, k, r), speedup(rate, k, r, v))
    return Curve(trial, rate, points) if points else None


def show_speed(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    curves = [curve for trial in trials if (curve := curve_of(trial, results["settings"]["ks"]))]
    if not curves:
        return Exhibit(NO_ROUNDS)
    points = {k: _overall(curves, k) for k in sorted({k for curve in curves for k in curve.points})}
    found = {k: each for k in points if (each := compare([curve.trial for curve in curves], fixed_k(k)))}

    finding = f"K from {min(found)} to {max(found)}. {ranking(found, trials, fixed_k)}"
    if not too_noisy(trials):
        best = points[fastest(found)]
        finding += (
            f" At {fixed_k(fastest(found))}, with r = {best.r:.3f}, the lab's formula predicts {best.lab:.2f}×. "
            f"With the measured v = {best.v:.2f}, it predicts {best.corrected:.2f}×."
        )
    head = ["K", "measured", "tokens a round", "r", "v", "lab's formula", "corrected", "off by"]
    rows = [
        [str(k), f"{each.measured:.2f}×", figure_or_dash(tokens_per_round(found[k].runs)), f"{each.r:.3f}"]
        + [f"{each.v:.2f}", f"{each.lab:.2f}×", f"{each.corrected:.2f}×", f"{_error(each):+.0%}"]
        for k, each in points.items()
    ]
    bands = (
        "Each panel is one prompt. Its band is noise alone: how far plain decoding differed from itself on that "
        f"prompt ({plain_range(trials)} over all of them). The table takes the prompts together."
    )
    fit = "The timings are too noisy to test the formulas." if too_noisy(trials) else _fit(points)
    return Exhibit(finding, _chart(curves, not too_noisy(trials)), [bands, Table(head, rows), fit])


def _overall(curves: list[Curve], k: int) -> Point:
    points = [curve.points[k] for curve in curves if k in curve.points]
    return Point(
        measured=geometric_mean(each.measured for each in points),
        r=mean(each.r for each in points),
        v=mean(each.v for each in points),
        lab=geometric_mean(each.lab for each in points),
        corrected=geometric_mean(each.corrected for each in points),
    )


def _error(point: Point) -> float:
    return point.corrected / point.measured - 1


def _fit(points: dict[int, Point]) -> str:
    worst = max(points, key=lambda k: abs(_error(points[k])))
    furthest = f"It is furthest off at K = {worst}, by {_error(points[worst]):+.0%}."
    if not (misses := sum(abs(_error(each)) > TOLERANCE for each in points.values())):
        return f"The corrected formula is within {TOLERANCE:.0%} of the measurement at every K. {furthest}"
    return (
        f"The corrected formula misses by more than {TOLERANCE:.0%} at {misses} of the {len(points)} values of K. "
        f"{furthest} It assumes that every guess has the same α. It also leaves out the draft's prefill, and the "
        "guesses that the last round wastes beyond the end of the text. All three matter most in short texts."
    )


def _chart(curves: list[Curve], starred: bool) -> Figure:
    chart = new_chart(1.2 + 1.9 * len(curves))
    panels = chart.subplots(len(curves), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, curve, task in zip(panels, curves, labels([curve.trial["task"] for curve in curves], 36), strict=True):
        _panel(axes, curve, starred)
        axes.set(title=f"{task}: α = {curve.alpha:.2f}", ylabel="speed-up")
    ks = sorted({k for curve in curves for k in curve.points})
    panels[-1].set(xlabel="K, guesses a round", xticks=ks, ylim=(0, None))
    chart.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return chart


def _panel(axes: Axes, curve: Curve, starred: bool) -> None:
    ks, points, noise = list(curve.points), list(curve.points.values()), plain_ratios(curve.trial)
    measured = [each.measured for each in points]
    low, high = ([each * extreme(noise) for each in measured] for extreme in (min, max))
    axes.plot(ks, measured, "o-", color=BLUE, lw=2, ms=5, zorder=3, label="measured")
    axes.fill_between(ks, low, high, color=BLUE, alpha=0.16, lw=0, label="timing noise")
    axes.axhline(1, color=GREY, label="plain decoding")
    axes.plot(ks, [each.lab for each in points], ":", color=ORANGE, lw=2.2, label="the lab's formula (v = 1)")
    axes.plot(ks, [each.corrected for each in points], "--", color=GREEN, lw=2, label="with the measured v")
    if starred:
        best = measured.index(max(measured))
        axes.plot(ks[best], measured[best], "*", ms=16, color=BLUE, mec="white", zorder=4, label="highest")
    axes.grid(axis="y")
