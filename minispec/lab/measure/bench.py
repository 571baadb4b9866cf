"""Which methods `minispec bench` times, and the figures that it gives for them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from minispec.engine.methods import (
    AUTO,
    DRAFTERS,
    FIXED_K,
    LOOKUP,
    RULES,
    TOKEN_RULE,
    built_in,
    name_of,
    takes_k,
    wants,
)
from minispec.engine.options import Options, k_of
from minispec.engine.pair import Pair
from minispec.lab.measure.speedups import alpha, compare, prefill_ratio, runs_of, same_texts, speed, tokens_per_round
from minispec.lab.results import PLAIN, Run, Trial


def chosen_methods(pair: Pair, options: Options) -> dict[str, Options]:
    """Each method's options, by name. A built-in drafter or rule narrows the choice, and the user's own adds to it."""
    drafters = [name for name in DRAFTERS if takes_k(name) and (pair.draft_name or "draft" not in wants(name))]
    drafters.append(AUTO)
    if built_in(options.drafter):
        drafters = [options.drafter]
    elif options.drafter is not None:
        drafters.append(options.drafter)

    methods = {PLAIN: replace(options, drafter="none", verifier=None)}
    for drafter in drafters:
        if drafter == AUTO and options.verifier not in RULES:
            methods[AUTO] = replace(options, drafter=AUTO, verifier=None)
        for rule in _rules(drafter, options.verifier) if takes_k(drafter) else []:
            name = name_of(drafter) if rule == TOKEN_RULE else f"{name_of(drafter)}+{name_of(rule)}"
            methods[name] = replace(options, drafter=drafter, verifier=rule)
    return methods


def _rules(drafter: str, asked: str | None) -> list[str]:
    if asked in RULES:
        return [asked]
    usual = list(RULES) if drafter in (FIXED_K, LOOKUP) else [TOKEN_RULE]  # two drafters show what a rule changes
    return usual if asked is None else [*usual, asked]


def title(name: str) -> str:
    """What a table calls a method. JSON keeps the name, which is the one that --drafter takes."""
    drafter, plus, rule = name.partition("+")
    return f"fixed K{plus}{rule}" if drafter == FIXED_K else name


def fixed_k_described(pair: Pair, options: Options) -> str:
    rounded = pair.ops.tuned and pair.draft_name != pair.target_name
    return f"fixed K = {k_of(options)}, {'int8 draft' if rounded else 'draft as stored'}"


def summary(trials: Sequence[Trial], methods: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each task and method, against the first method. The rows whose task is None cover every prompt."""
    tasks = dict.fromkeys(trial["task"] for trial in trials)
    groups = {task: [trial for trial in trials if trial["task"] == task] for task in tasks}
    return [
        {"task": task, "method": method, **figures(group, method, methods[0])}
        for task, group in (*groups.items(), (None, trials))
        for method in methods
    ]


def figures(trials: Sequence[Trial], method: str, baseline: str = PLAIN) -> dict[str, Any]:
    """A figure that is undefined is None."""
    found, runs = compare(trials, method, baseline), runs_of(trials, method)
    pairs = zip(runs, runs_of(trials, baseline), strict=True)
    times = [sum(ours["seconds"]) / sum(base["seconds"]) for ours, base in pairs if ours["tokens"] == base["tokens"]]
    return {
        "runs": len(runs),
        "tokens_per_s": found.speed if found else None,
        "speedup": found.speedup if found else None,
        "speedup_min": min(found.ratios) if found else None,
        "speedup_max": max(found.ratios) if found else None,
        "acceptance_rate": alpha(runs),
        "tokens_per_round": tokens_per_round(runs),
        "ttft_ratio": prefill_ratio(trials, [method], baseline),
        "same_text": same_texts(trials, method, baseline),
        "worst_time_ratio": max(times, default=None),
    }


def trial_as_json(trial: Trial, methods: Sequence[str]) -> dict[str, Any]:
    return {"task": trial["task"], "timings": {method: _timing(runs_of([trial], method)[0]) for method in methods}}


def _timing(run: Run) -> dict[str, Any]:
    counts = ("rounds", "drafted", "examined", "accepted", "accepted_from", "reused_tokens")
    details = {name: value for name, value in run.items() if name in counts} | {"acceptance_rate": alpha([run])}
    return {
        "tokens": run["tokens"],
        "ttft_s": run["seconds"][0],
        "decode_tokens_per_s": speed([run]),
        "details": details,
    }
