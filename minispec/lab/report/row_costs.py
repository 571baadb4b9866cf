"""What a pass costs against the number of tokens that it scores, which decides whether any draft can pay."""

from minispec.lab.report.charts import BLUE, GREY, ORANGE, new_chart
from minispec.lab.report.exhibit import Exhibit, Table
from minispec.lab.results import Results

CACHED_WEIGHTS = 50_000_000  # with fewer, a good part may stay in a processor's cache


def show_row_costs(results: Results) -> Exhibit | None:
    if not (measured := results["row_costs"]):
        return None
    chart = new_chart(4.3)
    axes, counts = chart.subplots(), range(1, len(measured[0]["seconds"]) + 1)
    scored = min(results["settings"]["k"] + 1, counts[-1])
    clauses, table = [], []
    for costs in measured:
        name = f"the tuned {costs['backend']} kernels" if costs["tuned"] else f"{costs['backend']} array code"
        v = [seconds / costs["seconds"][0] for seconds in costs["seconds"]]
        axes.plot(counts, v, "o-", ms=5, color=BLUE if costs["tuned"] else ORANGE, lw=2, label=name)
        clauses.append(f"{v[scored - 1]:.2f} in {name}")
        times = [f"{1000 * costs['seconds'][n - 1]:.2f} ms" for n in (1, scored)]
        table.append([name, *times, f"{v[scored - 1]:.2f}", f"{scored / v[scored - 1]:.2f}×"])
    axes.set_ylim(0, max(2, 1.1 * axes.get_ylim()[1]))
    axes.axhline(1, color=GREY, label="memory-bound: further tokens are free")
    axes.plot(counts, counts, ":", color=GREY, lw=2, label="compute-bound: each token costs a step")
    axes.set(title="The cost of a pass", xlabel="tokens scored (K + 1)", ylabel="v, in passes over one token")
    axes.set_xticks([1, *counts[1::2]])
    axes.grid(axis="y")
    chart.legend(loc="outside lower center")

    layers, weights = measured[0]["layers"], measured[0]["weights"]
    scope = f"Timed on the target's output layer and {layers} of its layers: {weights / 1e6:,.1f} million weights. " + (
        "So few may stay in the processor's cache, and then a pass isn't memory-bound on any backend."
        if weights < CACHED_WEIGHTS
        else "That is far more than a processor's cache holds, so further layers would cost alike."
    )
    head = ["backend", "1 token", f"{scored} tokens", "v", "limit with a free, perfect draft"]
    finding = f"Against a pass over one token, scoring {scored} costs v = {' and '.join(clauses)}."
    return Exhibit(finding, chart, [Table(head, table), scope])
