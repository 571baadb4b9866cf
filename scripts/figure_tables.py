"""What `figures.py` has measured, as Markdown."""

from collections.abc import Iterable
from statistics import median
from typing import Any

from minispec.lab.measure.bench import figures
from minispec.lab.measure.speedups import compare
from minispec.lab.results import Trial

TITLES = {
    "greedy": "Greedy",
    "sampled": "Temperature 0.8",
    "long": "Far into the context",
    "useless": "A useless draft",
    "dearer": "A draft that is dearer than its target",
    "command": "From the command to its exit",
    "costs": "The cost of a pass and of a guess",
}


def tables(saved: dict[str, Any]) -> str:
    parts = []
    for name in sorted(saved, key=list(TITLES).index):
        record, machine = saved[name], saved[name]["machine"]
        models = record["target"] + (f" with {record['draft']}" if record["draft"] else "")
        parts.append(f"## {TITLES[name]}")
        parts.append(f"{models}; {machine['cpu']}, {machine['cores']} cores, the {machine['backend']} backend.")
        parts += {"command": _commands, "costs": _costs}.get(name, _methods)(record)
    return "\n\n".join(parts)


def _methods(record: dict[str, Any]) -> list[str]:
    trials: list[Trial] = record["trials"]
    rows = []
    for method in record["methods"]:
        row, against_auto = figures(trials, method), compare(trials, "auto", baseline=method)
        ratios = [_shown(row[name], "{:.2f}×") for name in ("speedup", "speedup_min", "speedup_max")]
        rows.append(
            [method, _shown(row["tokens_per_s"], "{:.1f}"), *ratios]
            + [_shown(row["acceptance_rate"]), _shown(row["tokens_per_round"]), f"{row['same_text']} of {row['runs']}"]
            + [_shown(against_auto.speedup if against_auto else None, "{:.2f}×")]
        )
    head = ["Method", "Tokens/s", "Speed-up", "Slowest prompt", "Fastest prompt", "α", "Tokens a round"]
    lengths = [trial["prompt_tokens"] for trial in trials]
    scope = (
        f"{len(trials)} of {record['prompts']} prompts, of {min(lengths):,} to {max(lengths):,} tokens. "
        f"Texts of up to {record['max_tokens']} tokens. Geometric means."
    )
    return [scope, _table([*head, "Plain's text", "`auto` is faster by"], rows)]


def _commands(record: dict[str, Any]) -> list[str]:
    rows = []
    for limit in sorted({run["max_tokens"] for run in record["runs"]}):
        runs = [run for run in record["runs"] if run["max_tokens"] == limit]
        plain, auto = ([run for run in runs if run["drafter"] == drafter] for drafter in ("none", "auto"))
        before, after = (median(run["seconds"] for run in group) for group in (plain, auto))
        peaks = [max(run["peak_bytes"] for run in group) for group in (plain, auto)]
        memory = [f"{peak / 1e9:.2f} GB ({peak / record['checkpoint_bytes']:.2f}×)" for peak in peaks]
        rows.append([str(runs[0]["tokens"]), f"{before:.1f} s", f"{after:.1f} s", f"{after / before:.2f}×", *memory])
    scope = f"Medians of {len(auto)} runs. In brackets, the peak memory over the size of the checkpoints."
    return [scope, _table(["Tokens", "Plain", "`auto`", "Ratio", "Peak memory, plain", "Peak memory, `auto`"], rows)]


def _costs(record: dict[str, Any]) -> list[str]:
    passes = record["pass_seconds"]
    by_length = [
        ["ms", *(f"{1000 * each:.1f}" for each in passes)],
        ["v", *(f"{each / passes[0]:.2f}" for each in passes)],
    ]
    trial = Trial(task="", prompt="", prompt_tokens=0, runs=record["runs"])
    steps = [
        [run["method"], f"{1000 * run['guess_seconds']:.1f}", _shown(found.r, "{:.3f}"), _shown(found.v)]
        for run in trial["runs"]
        if run["guess_seconds"] is not None and (found := compare([trial], run["method"]))
    ]
    return [
        _table(["Tokens in the pass", *map(str, range(1, len(passes) + 1))], by_length),
        _table(["Inside the rounds of", "ms a guess", "r", "v"], steps),
    ]


def _shown(value: float | None, form: str = "{:.2f}") -> str:
    return "–" if value is None else form.format(value)


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
