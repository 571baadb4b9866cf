"""Choosing a draft: α, r and the speed-up of each, and the cost of rows that decides whether any can pay."""

from minispec.lab.measure.speedups import alpha, r_of, tallies, v_of
from minispec.lab.report.charts import BLUE, GREY, ORANGE, new_chart, speedup_bars
from minispec.lab.report.exhibit import NO_ROUNDS, Exhibit, Table
from minispec.lab.results import STORED, Results, lab_method
from minispec.theory import speedup

CACHED_WEIGHTS = 50_000_000  # fewer may stay in a processor's cache, in good part


def show_drafts(results: Results) -> Exhibit | None:
    if not (trials := results["trials"]):
        return None
    k, found = results["settings"]["k"], tallies(trials)
    methods = {name: name for name in trials[0]["draft_seconds"]} | {STORED: lab_method(k)}
    drafts = {name: found[method] for name, method in methods.items() if method in found}
    alphas = {name: rate for name, tally in drafts.items() if (rate := alpha(tally.runs)) is not None}
    if not (names := list(alphas)):
        return Exhibit(NO_ROUNDS)
    rs, v = {name: r_of(trials, name) for name in names}, v_of(trials, k)

    chart = new_chart(1.1 + 0.55 * len(names))
    *panels, speed = chart.subplots(1, 3, sharey=True, width_ratios=[2, 2, 3])
    for axes, title, values in zip(panels, ("α, acceptance", "r, cost of a step"), (alphas, rs), strict=True):
        axes.bar_label(axes.barh(range(len(names)), list(values.values()), 0.6, color=GREY), fmt="%.2f", padding=4)
        axes.set(title=title, xlim=(0, 1.4 * max(1, *values.values())), xticks=[0, 0.5, 1])
    panels[0].set_yticks(range(len(names)), names)
    speedup_bars(speed, [drafts[name] for name in names])

    def described(name: str) -> str:
        return f"“{name}” at {drafts[name].speedup:.2f}× (α = {alphas[name]:.2f}, r = {rs[name]:.2f})"

    best, *others = sorted(names, key=lambda name: -drafts[name].speedup)
    losers = [name for name in others if drafts[name].speedup < 1]
    if drafts[best].speedup < 1:
        finding = f"At K = {k} every draft loses to plain decoding here; the least bad is {described(best)}."
    else:
        finding = f"At K = {k} the best is {described(best)}. "
        finding += f"Speculation loses with {', and with '.join(map(described, losers))}." if losers else "None loses."
    rows = [
        [name, f"{alphas[name]:.2f}", f"{rs[name]:.3f}", f"{speedup(alphas[name], k, rs[name], v):.2f}×"]
        + [f"{drafts[name].speedup:.2f}×", drafts[name].range]
        for name in names
    ]
    return Exhibit(finding, chart, [Table(["draft", "α", "r", "corrected formula", "measured", "spread"], rows)])


def show_row_costs(results: Results) -> Exhibit | None:
    if not (measured := results["row_costs"]):
        return None
    chart = new_chart(4.2)
    axes, rows = chart.subplots(), range(1, len(measured[0]["seconds"]) + 1)
    scored = min(results["settings"]["k"] + 1, rows[-1])
    clauses, table = [], []
    for costs in measured:
        name = f"the tuned {costs['backend']} kernels" if costs["tuned"] else f"{costs['backend']} array code"
        v = [seconds / costs["seconds"][0] for seconds in costs["seconds"]]
        axes.plot(rows, v, "o-", color=BLUE if costs["tuned"] else ORANGE, lw=2, label=name)
        clauses.append(f"{v[scored - 1]:.2f} in {name}")
        times = [f"{1000 * costs['seconds'][n - 1]:.2f} ms" for n in (1, scored)]
        table.append([name, *times, f"{v[scored - 1]:.2f}", f"{scored / v[scored - 1]:.2f}×"])
    axes.set_ylim(0, max(2, 1.1 * axes.get_ylim()[1]))
    axes.axhline(1, color=GREY, label="memory-bound: further rows are free")
    axes.plot(rows, rows, ":", color=GREY, lw=2, label="compute-bound: each row costs a step")
    axes.set(title="v against the row count", xlabel="rows in one pass (K + 1)", ylabel="v, in passes of one row")
    axes.set_xticks(rows)
    axes.grid(axis="y")
    chart.legend(loc="outside lower center", ncols=2)

    layers, weights = measured[0]["layers"], measured[0]["weights"]
    scope = f"Timed on the target's output layer and {layers} of its layers: {weights / 1e6:,.1f} million weights. " + (
        "So few may stay in the processor's cache, and then a pass isn't memory-bound on any backend."
        if weights < CACHED_WEIGHTS
        else "That is far more than a processor's cache holds, and spares a float32 copy of a whole large target."
    )
    head = ["backend", "1 row", f"{scored} rows", "v", "limit with a free, perfect draft"]
    finding = f"Scoring {scored} rows, counted in passes of one row, costs v = {' and '.join(clauses)}."
    return Exhibit(finding, chart, [Table(head, table), scope])
