"""Reading a results.json: bringing an older one up to date, and refusing one that lacks something."""

from pathlib import Path
from types import NoneType
from typing import Any, cast, get_args, get_origin, get_type_hints, is_typeddict

from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json
from minispec.lab.results import STORED, VERSION, Results, fixed_k


def read_results(path: Path) -> Results:
    results = read_json(path)
    with fields_of(path):
        if results.get("version", 1) == 1:
            _upgrade_version_1(results)
        if results["version"] != VERSION:
            raise MinispecError(f"{path} is of version {results['version']!r}; this minispec reads 1 to {VERSION}")
        _check_keys(results, Results)
    return cast(Results, results)


def _upgrade_version_1(results: dict[str, Any]) -> None:
    """Version 1 timed single passes before each trial. Those times stand in for the ones from inside the rounds."""
    settings = results["settings"]
    settings |= {"drafter": None, "verifier": None}
    for trial in results["trials"]:
        steps, passes = trial.pop("draft_seconds"), trial.pop("target_seconds")
        costs = {draft: (step, passes[settings["k"]]) for draft, step in steps.items()}
        costs |= {fixed_k(k): (steps[STORED], passes[k]) for k in settings["ks"]}
        for run in trial["runs"]:
            run["guess_seconds"], run["scoring_seconds"] = costs.get(run["method"], (None, None))
            run |= {"reused_tokens": 0, "rounds": len(run["seconds"]) - 1, "drafted": None}
    results["left_out"].append("These results are from minispec 0.1.0, which timed r and v apart from the rounds.")
    results["version"] = 2


def _check_keys(value: Any, shape: Any) -> None:
    """Raise a KeyError for the first key that the records in `results.py` have and `value` lacks."""
    if is_typeddict(shape):
        for key, inner in get_type_hints(shape).items():
            _check_keys(value[key], inner)
    elif get_origin(shape) is list:
        for item in value:
            _check_keys(item, get_args(shape)[0])
    elif NoneType in get_args(shape) and value is not None:
        _check_keys(value, get_args(shape)[0])
