"""What `figures.py` has measured, as Markdown."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import median
from typing import Any

from minispec.lab.measure.bench import figures
from minispec.lab.measure.speedups import compare, comparisons, prefill_ratio, runs_of, same_texts
from minispec.lab.report.latency import gaps
from minispec.lab.report.ranking import ranking
from minispec.lab.results import AUTO, Results, Trial, fixed_k

ALONE, SELF_K = "auto, no draft model", "self-draft, K = 5"  # methods' names
DRAFTERS = {"none": "plain", "model": "fixed K = 5", "auto": "auto"}
TITLES = {
    "greedy": "Greedy",
    "sampled": "Temperature 0.8",
    "long": "Far into the context",
    "other": "Another target",
    "useless": "A useless draft",
    "dearer": "A draft that is dearer than its target",
    "command": "From the command to its exit",
    "costs": "The cost of a pass and of a guess",
    "lab": "The lab",
}


def tables(saved: dict[str, Any]) -> str:
    saved = {name: saved[name] for name in sorted(saved, key=list(TITLES).index)}
    parts = _overview({name: record for name, record in saved.items() if "trials" in record})
    for name, record in saved.items():
        machine = record["machine"]
        models = record["target"] + (f" with {record['draft']}" if record["draft"] else "")
        parts.append(f"## {TITLES[name]}")
        parts.append(f"{models}; {machine['cpu']}, {machine['cores']} cores, the {machine['backend']} backend.")
        parts += {"command": _commands, "costs": _costs, "lab": _lab}.get(name, _methods)(record)
    return "\n\n".join(parts)


def changed_texts(record: dict[str, Any]) -> int:
    """How many of auto's texts aren't plain decoding's."""
    if trials := record.get("trials"):
        return sum(len(trials) - same_texts(trials, name) for name in (AUTO, ALONE) if name in record["methods"])
    runs = [run for run in record.get("runs", []) if "drafter" in run]
    plain = {run["max_tokens"]: run["tokens"] for run in runs if run["drafter"] == "none"}
    return sum(run["tokens"] != plain[run["max_tokens"]] for run in runs if run["drafter"] == AUTO)


def _overview(sections: dict[str, Any]) -> list[str]:
    """A row for each auto, with the fixed K that has the same draft."""
    rows = []
    for name, record in sections.items():
        trials, methods = record["trials"], record["methods"]
        with_draft = next((method for method in methods if method.startswith("fixed K")), "")
        for auto, fixed, case in ((AUTO, with_draft, ""), (ALONE, SELF_K, ", no draft model")):
            if (found := compare(trials, auto)) and not (case and name in ("useless", "dearer")):
                beside = compare(trials, fixed)
                rows.append(
                    [TITLES[name] + case, str(len(trials)), f"{found.speed / found.speedup:.1f}"]
                    + [_shown(beside.speedup if beside else None, "{:.2f}×"), f"**{found.speedup:.2f}×**", found.range]
                    + [f"{same_texts(trials, auto)} of {len(trials)}"]
                )
    head = ["Case", "Prompts", "Plain, tokens/s", "Fixed K = 5", "`auto`", "Range", "Plain's text"]
    scope = "With no draft model, the fixed K's guesses are the self-draft's."
    return ["## Against plain decoding", scope, _table(head, rows)] if rows else []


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
    groups = defaultdict(list)
    for run in record["runs"]:
        groups[run["max_tokens"], run["drafter"]].append(run)
    rows = []
    for (limit, drafter), runs in groups.items():
        seconds, plain = (median(run["seconds"] for run in group) for group in (runs, groups[limit, "none"]))
        peak, same = max(run["peak_bytes"] for run in runs), groups[limit, "none"][0]["tokens"]
        rows.append(
            [str(len(runs[0]["tokens"])), DRAFTERS[drafter], f"{seconds:.1f} s", f"{seconds / plain:.2f}×"]
            + [f"{peak / 1e9:.2f} GB", f"{peak / record['checkpoint_bytes']:.2f}×"]
            + [f"{sum(run['tokens'] == same for run in runs)} of {len(runs)}"]
        )
    head = ["Tokens", "Method", "Median time", "Of plain's", "Peak memory", "Of the checkpoints", "Plain's text"]
    return [_table(head, rows)]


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
        f"A pass over one token reads the weights at {record['target_bytes'] / passes[0] / 1e9:.1f} GB/s.",
        _table(["Tokens in the pass", *map(str, range(1, len(passes) + 1))], by_length),
        _table(["Inside the rounds of", "ms a guess", "r", "v"], steps),
    ]


def _lab(record: dict[str, Any]) -> list[str]:
    """The table of docs/lab.md."""
    results: Results = record["results"]
    trials, k, ks = results["trials"], results["settings"]["k"], results["settings"]["ks"]
    accepted, examined = Counter[str](), Counter[str]()
    for sample in results["samples"]:
        accepted[sample["task"]] += sum(sample["accepted"])
        examined[sample["task"]] += sum(sample["examined"])
    alphas = sorted((accepted[task] / examined[task], task) for task in +examined)
    waits = gaps(runs_of(trials, fixed_k(k)))
    prefill = _shown(prefill_ratio(trials, list(map(fixed_k, ks))), "{:.2f}×")
    vs = [f"{each['seconds'][k] / each['seconds'][0]:.1f} on `{each['backend']}`" for each in results["row_costs"]]
    answers = {
        "Which K is fastest?": ranking(comparisons(trials, map(fixed_k, ks)), trials, str).rstrip("."),
        "What does the task do to α?": ", and ".join(f"{a:.2f} for {task}" for a, task in (alphas[-1], alphas[0])),
        "Is the prefill longer?": f"It takes {prefill} plain decoding's time",
        "How do later tokens arrive?": f"At K = {k}, {waits.count(0) / len(waits):.0%} of them with the one before",
        f"What is v for {k + 1} tokens?": ", and ".join(vs),
    }
    return [_table(["Question", "That run's answer"], map(list, answers.items()))]


def _shown(value: float | None, form: str = "{:.2f}") -> str:
    return "–" if value is None else form.format(value)


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])
