"""Which methods `minispec bench` times, and the figures that it gives for them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from statistics import mean
from typing import Any

from minispec.engine.api import Engine
from minispec.engine.methods import AUTO, FIXED_K, LOOKUP, RULES, SELF, TOKEN_RULE, takes_k
from minispec.engine.options import DEFAULT_K
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import Entry
from minispec.engine.request import Request
from minispec.lab.diagnosis import is_small, why_slow
from minispec.lab.measure.harness import Method, OurMethod, run_trial
from minispec.lab.measure.speedups import (
    accepted_from,
    alpha,
    compare,
    prefill,
    runs_of,
    same_texts,
    speed,
    tokens_a_round,
)
from minispec.lab.measure.untimed import distances
from minispec.lab.results import BASELINE, Run, Trial


def chosen_methods(
    engine: Engine, drafters: Sequence[str] = (), ks: Sequence[int] = (), rules: Sequence[str] = ()
) -> dict[str, OurMethod]:
    """Plain decoding, and each drafter at each K with each rule. With no drafter named, all the built-in ones run."""
    named_rules = [rule for rule in rules if rule in RULES]
    every = [FIXED_K] * bool(engine.pair.draft_name) + [LOOKUP, SELF] + [AUTO] * (not named_rules)
    methods = {BASELINE: OurMethod(BASELINE, engine, {"drafter": "none", "k": None, "verifier": None})}
    for drafter in drafters or every:
        if drafter == AUTO:
            methods[AUTO] = OurMethod(AUTO, engine, {"drafter": AUTO, "k": None, "verifier": None})
        elif takes_k(drafter):
            # Two drafters show what the block rule changes. A user's rule has the token rule beside it.
            usual = list(RULES) if not drafters and drafter in (FIXED_K, LOOKUP) else [TOKEN_RULE]
            for k, rule in product(ks or [DEFAULT_K], rules if named_rules else [*usual, *rules]):
                name = drafter + f" K={k}" * (len(ks) > 1) + f"+{rule}" * (rule != TOKEN_RULE)
                changes = {"drafter": drafter, "k": k, "verifier": None if rule == TOKEN_RULE else rule}
                methods[name] = OurMethod(name, engine, changes)
    return methods


def run_trials(methods: Mapping[str, Method], entries: Sequence[Entry], requests: Sequence[Request]) -> Iterator[Trial]:
    """Each method takes its turn at going first, so that none always follows the same neighbour."""
    for turn, (entry, request) in enumerate(zip(entries, requests, strict=True)):
        order, first = list(methods.values()), turn % len(methods)
        request = request.changed(seed=(request.options.seed or 0) + turn)
        trial = run_trial(order[first:] + order[:first], entry, request)
        for run in trial["runs"]:
            method = methods[run["method"]]
            if isinstance(method, OurMethod) and method.changes["verifier"] not in (None, *RULES):
                run["distances"] = distances(method.engine, request.changed(**method.changes))
        yield trial


def summary(pair: Pair, trials: Sequence[Trial], methods: Mapping[str, Method]) -> list[dict[str, Any]]:
    """A row for each task and method, against the first method. The rows whose task is None cover every prompt."""
    groups = {trial["task"]: list[Trial]() for trial in trials}
    for trial in trials:
        groups[trial["task"]].append(trial)
    rows = []
    for (task, group), method in product([*groups.items(), (None, trials)], methods.values()):
        row = {"task": task, "method": method.name, **figures(group, method.name, next(iter(methods)))}
        rows.append(row | {"why_slow": _why_slow(pair, group, method)})
    return rows


def figures(trials: Sequence[Trial], method: str, baseline: str = BASELINE) -> dict[str, Any]:
    """A figure that is undefined is None."""
    found, runs = compare(trials, method, baseline), runs_of(trials, method)
    pairs = zip(runs, runs_of(trials, baseline), strict=True)
    times = [sum(ours["seconds"]) / sum(base["seconds"]) for ours, base in pairs if ours["tokens"] == base["tokens"]]
    first, baseline_first = prefill(trials, method), prefill(trials, baseline)
    distances = [distance for run in runs for distance in run.get("distances", [])]
    return {
        "runs": len(runs),
        "tokens_per_s": found and found.speed,
        "speedup": found and found.speedup,
        "speedup_min": found and min(found.ratios),
        "speedup_max": found and max(found.ratios),
        "acceptance_rate": alpha(runs),
        "tokens_per_round": tokens_a_round(runs),
        "r": found and found.costs and found.costs.r,
        "v": found and found.costs and found.costs.v,
        "accepted_from": dict(accepted_from(runs)),
        "distance": mean(distances) if distances else None,
        "ttft_ratio": first and baseline_first and first / baseline_first,
        "same_text": same_texts(trials, method, baseline),
        "worst_time_ratio": max(times, default=None),
    }


def _why_slow(pair: Pair, trials: Sequence[Trial], method: Method) -> str | None:
    found = compare(trials, method.name)
    if not (found and round(found.speedup, 2) < 1 and isinstance(method, OurMethod)):
        return None
    setting = {"drafter": method.changes["drafter"], "backend": pair.ops.name, "small_target": is_small(pair)}
    return why_slow(alpha(found.runs), method.changes["k"], found.costs, **setting)


def trial_as_json(trial: Trial, methods: Sequence[str]) -> dict[str, Any]:
    timings = {method: _timing(runs_of([trial], method)[0]) for method in methods}
    return {"task": trial["task"], "waited": trial["waited"], "timings": timings}


def _timing(run: Run) -> dict[str, Any]:
    counts = ("rounds", "drafted", "examined", "accepted", "accepted_from", "reused_tokens")
    details = {name: value for name, value in run.items() if name in counts} | {"acceptance_rate": alpha([run])}
    times = {"ttft_s": run["seconds"][0], "decode_tokens_per_s": speed([run])}
    return {"tokens": run["tokens"], **times, "details": details}
