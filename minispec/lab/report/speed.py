"""Speed against K, beside the two formulas, and an account of why the corrected one misses."""

import math
from dataclasses import dataclass
from statistics import mean

from matplotlib.figure import Figure

from minispec.lab.measure.speedups import Tally, alpha, r_of, runs_of, tallies, v_of
from minispec.lab.report.charts import BLUE, GREEN, GREY, ORANGE, new_chart
from minispec.lab.report.exhibit import NO_ROUNDS, Exhibit, Table
from minispec.lab.results import PLAIN, STORED, Results, lab_method
from minispec.theory import speedup, tokens_per_round

TOLERANCE = 0.15
CAUSES = {
    "uneven α": "α varies by position and by prompt, where the formula takes one α for every guess",
    "last round": "the last round runs past the end of the text, and its spare tokens are wasted",
    "first round": "the first round isn't like the rest, as the draft reads the prompt in it",
    "round cost": "a round's time isn't v + K·r plain steps, which leave out sampling, Python and timing noise",
}


@dataclass(frozen=True)
class Point:
    k: int
    tally: Tally
    v: float
    lab: float  # the lab's formula
    corrected: float
    factors: dict[str, float]  # by cause; their product is the measured speed-up over the corrected formula's

    @property
    def error(self) -> float:
        return self.corrected / self.tally.speedup - 1

    @property
    def cause(self) -> str:
        """The factor that pulls furthest in the direction of the miss."""
        return max(self.factors, key=lambda cause: -self.error * math.log(self.factors[cause]))


def point(k: int, tally: Tally, alpha: float, r: float, v: float) -> Point:
    decided = sum(sum(run["decided"][1:]) for run in tally.runs) / tally.rounds
    every = mean(seconds for run in tally.runs for seconds in run["seconds"][1:])
    later = mean([seconds for run in tally.runs for seconds in run["seconds"][2:]] or [every])
    plain_step = tally.speedup / tally.pace
    factors = {
        "uneven α": decided / tokens_per_round(alpha, k),
        "last round": tally.tokens_per_round / decided,
        "first round": later / every,
        "round cost": (v + k * r) * plain_step / later,
    }
    return Point(k, tally, v, speedup(alpha, k, r), speedup(alpha, k, r, v), factors)


def show_speed(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    found = tallies(trials)
    ks = [k for k in results["settings"]["ks"] if lab_method(k) in found]
    rate, r = alpha(runs_of(trials, *map(lab_method, ks))), r_of(trials, STORED)
    if rate is None:
        return Exhibit(NO_ROUNDS)
    points = [point(k, found[lab_method(k)], rate, r, v_of(trials, k)) for k in ks]
    best, plain = max(points, key=lambda each: each.tally.speedup), found[PLAIN]
    outcome = "The best K is" if best.tally.speedup > 1 else "Speculation loses at every K here. It loses least at K ="
    finding = (
        f"{outcome} {best.k}: {best.tally.pace:.1f} tokens a second, {best.tally.speedup:.2f}× plain decoding's "
        f"{plain.pace:.1f}. With α = {rate:.2f} and r = {r:.3f} the lab's formula predicts {best.lab:.2f}× there, "
        f"and with the measured v = {best.v:.2f} it predicts {best.corrected:.2f}×."
    )
    key = (
        "The last four columns multiply the corrected formula into the measured speed-up. Each would be 1 if the "
        "formula's assumption held: one α for every guess, no token wasted in the last round, a first round like "
        "any other though the draft reads the prompt in it, and a round that costs v + K·r plain steps."
    )
    return Exhibit(finding, _chart(points, best, plain), [*_verdict(points, plain), _table(points), key])


def _verdict(points: list[Point], plain: Tally) -> list[str]:
    noise = f"As a gauge of noise, plain decoding's own runs of a prompt spread over {plain.range} of their mean speed."
    if not (misses := [each for each in points if abs(each.error) > TOLERANCE]):
        worst = max(points, key=lambda each: abs(each.error))
        return [
            f"The corrected formula is within {TOLERANCE:.0%} of the measured speed-up at every K; "
            f"it is furthest at K = {worst.k}, by {worst.error:+.0%}. {noise}"
        ]
    count = f"{len(misses)} of the {len(points)} values of K"
    paragraphs = [f"The corrected formula misses by more than {TOLERANCE:.0%} at {count}. {noise}"]
    for cause, reason in CAUSES.items():
        if blamed := [each for each in misses if each.cause == cause]:
            ks = ", ".join(str(each.k) for each in blamed)
            factors = ", ".join(f"{each.factors[cause]:.2f}" for each in blamed)
            paragraphs.append(f"At K = {ks} the largest cause is that {reason}. It scales the speed-up by {factors}.")
    return paragraphs


def _table(points: list[Point]) -> Table:
    head = ["K", "measured", "spread", "lab's formula", "v", "corrected", "off by", *CAUSES]
    rows = [
        [
            str(each.k),
            f"{each.tally.speedup:.2f}×",
            each.tally.range,
            f"{each.lab:.2f}×",
            f"{each.v:.2f}",
            f"{each.corrected:.2f}×",
            f"{each.error:+.0%}",
            *(f"{each.factors[cause]:.2f}" for cause in CAUSES),
        ]
        for each in points
    ]
    return Table(head, rows)


def _chart(points: list[Point], best: Point, plain: Tally) -> Figure:
    chart = new_chart(4.8)
    axes, ks = chart.subplots(), [each.k for each in points]
    low, high = ([extreme(each.tally.spread) for each in points] for extreme in (min, max))
    axes.plot(ks, [each.tally.speedup for each in points], "o-", color=BLUE, lw=2, zorder=3, label="measured")
    axes.fill_between(ks, low, high, color=BLUE, alpha=0.13, lw=0, label="slowest to fastest trial")
    axes.plot(ks, [each.lab for each in points], ":", color=ORANGE, lw=2.2, label="the lab's formula (v = 1)")
    axes.plot(ks, [each.corrected for each in points], "--", color=GREEN, lw=2, label="with the measured v")
    axes.axhline(1, color=GREY, label="plain decoding")
    axes.axhspan(min(plain.spread), max(plain.spread), color=GREY, alpha=0.15, lw=0)
    axes.plot(best.k, best.tally.speedup, "*", ms=19, color=BLUE, mec="white", zorder=4, label=f"best: K = {best.k}")
    axes.set(title="Speed against K", xlabel="K, guesses a round", ylabel="speed-up", xticks=ks, ylim=(0, None))
    axes.grid(axis="y")
    in_tokens = (lambda ratio: ratio * plain.pace, lambda tokens: tokens / plain.pace)
    axes.secondary_yaxis("right", functions=in_tokens).set_ylabel("tokens a second")
    chart.legend(loc="outside lower center", ncols=3)
    return chart
