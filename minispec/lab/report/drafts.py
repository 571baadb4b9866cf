"""Choosing a draft: the α, the r and the speed-up of each."""

from matplotlib.figure import Figure

from minispec.lab.measure.speedups import Comparison, alpha, comparisons, noise
from minispec.lab.report.charts import GREY, labels, new_chart, speedup_bars
from minispec.lab.report.exhibit import NO_ROUNDS, Exhibit, Table, listed
from minispec.lab.report.ranking import ranking, too_noisy
from minispec.lab.results import HALVED, INT8, ITSELF, SELF, STORED, Results, fixed_k, own_methods
from minispec.theory import speedup


def show_drafts(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    k, own_drafter = results["settings"]["k"], own_methods(results, "drafter")
    drafts, alphas, rs, rows = {}, {}, {}, []
    for method, found in comparisons(trials, [fixed_k(k), INT8, SELF, *own_drafter, HALVED, ITSELF]).items():
        name, rate = STORED if method == fixed_k(k) else method, alpha(found.runs)
        if rate is not None and found.r is not None and found.v is not None:
            drafts[name], alphas[name], rs[name] = found, rate, found.r
            predicted = speedup(rate, k, found.r, found.v)
            rows.append(
                [name, f"{rate:.2f}", f"{found.r:.3f}", f"{found.speedup:.2f}×", found.range, f"{predicted:.2f}×"]
            )
    # The target as its own draft is a control. It can't gain, so if it comes out on top, that says nothing.
    if not (candidates := {name: found for name, found in drafts.items() if name != ITSELF}):
        return Exhibit(NO_ROUNDS)

    def described(name: str) -> str:
        return f"“{name}” (α = {alphas[name]:.2f}, r = {rs[name]:.2f})"

    finding = f"Drafts at K = {k}. {ranking(candidates, trials, described)}"
    losers = [name for name, found in candidates.items() if found.speedup * noise(trials) < 1]
    if 0 < len(losers) < len(candidates) and not too_noisy(trials):
        finding += f" Speculation loses with {listed(list(map(described, losers)))}."
    table = Table(["draft", "α", "r", "measured", "range", "corrected formula"], rows)
    return Exhibit(finding, _chart(drafts, alphas, rs), [table])


def _chart(drafts: dict[str, Comparison], alphas: dict[str, float], rs: dict[str, float]) -> Figure:
    chart, rows = new_chart(1.5 + 0.66 * len(drafts)), range(len(drafts))
    panels = chart.subplot_mosaic([["α", "r"], ["speed", "speed"]], sharey=True)
    for axes, title, values in ((panels["α"], "α, acceptance", alphas), (panels["r"], "r, cost of a guess", rs)):
        axes.bar_label(axes.barh(rows, list(values.values()), 0.6, color=GREY), fmt="%.2f", padding=3)
        axes.set(title=title, xlim=(0, 1.45 * max(1, *values.values())), xticks=[0, 0.5, 1])
    speedup_bars(panels["speed"], list(drafts.values()))
    panels["speed"].set_yticks(rows, labels(["half the layers" if name == HALVED else name for name in drafts], 18))
    return chart
