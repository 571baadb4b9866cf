"""`minispec bench`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from minispec.cli.flags import DecodeFlags, Json, ModelFlags, PromptsFile, check_entries
from minispec.cli.terminal import note, printable
from minispec.engine.options import Options, check_count
from minispec.engine.prompt_file import Entry, read_prompts

if TYPE_CHECKING:
    from minispec.engine.pair import Pair
    from minispec.lab.measure.bench import Method, Trial


def bench(
    models: ModelFlags,
    decoding: DecodeFlags,
    prompts: PromptsFile = None,
    repeats: Annotated[int, Option(metavar="N", help="Times to go through the prompts.")] = 1,
    as_json: Json = False,
) -> None:
    """Time every method against plain decoding, by task, at 96 tokens. --drafter and --verifier narrow it down."""
    options = decoding.options(max_tokens=96, seed=0)
    check_count("repeats", repeats)
    entries = None if prompts is None else read_prompts(prompts)
    from minispec.engine.generation import Workspace
    from minispec.lab.measure.bench import our_method
    from minispec.lab.measure.plan import own_prompts

    pair = models.open()
    entries = entries or own_prompts(pair, options)
    check_entries(pair, entries, options)
    workspace = Workspace(pair)
    methods = {name: our_method(workspace, options, name) for name in _chosen(pair, options)}
    compare(pair, methods, entries * repeats, options, as_json)


def _chosen(pair: "Pair", options: Options) -> list[str]:
    from minispec.lab.measure.bench import METHODS

    if options.drafter == "model":
        pair.require_draft()
    return [
        name
        for name, (drafter, verifier) in METHODS.items()
        if name == "plain"
        or (
            options.drafter in (None, drafter)
            and options.verifier in (None, verifier)
            and (drafter != "model" or pair.draft_name is not None)
        )
    ]


def compare(
    pair: "Pair", methods: Mapping[str, "Method"], entries: Sequence[Entry], options: Options, as_json: bool
) -> None:
    """Run the methods side by side, and print how each did against the first. Ctrl-C prints what is finished."""
    from rich.console import Console
    from rich.progress import track

    from minispec.lab.measure.bench import summary, trials
    from minispec.lab.measure.machine import describe

    done: list[Trial] = []
    try:
        for trial in track(
            trials(methods, entries), "Timing", len(entries), console=Console(stderr=True), transient=True
        ):
            done.append(trial)
    finally:
        if done:
            rows = summary(done, baseline=next(iter(methods)))
            if as_json:
                setup = {"target": pair.target_name, "draft": pair.draft_name, "options": asdict(options)}
                print(
                    json.dumps(
                        {**setup, "machine": describe(pair), "summary": rows, "trials": [asdict(t) for t in done]}
                    )
                )
            else:
                _print_table(rows)


def _print_table(rows: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("task", "method", "tokens/s", "speed-up", "range", "same text", box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        first = row["method"] == rows[0]["method"]
        if first:
            table.add_section()
        task = Text("all tasks", "bold") if row["task"] is None else Text(printable(row["task"]))
        speed = ["–", "–", "–"]
        if row["speedup"] is not None:
            speed = [
                f"{row['tokens_per_s']:.1f}",
                f"{row['speedup']:.2f}×",
                f"{row['speedup_min']:.2f}–{row['speedup_max']:.2f}",
            ]
        compared = ["", "", ""] if first else [*speed[1:], f"{row['same_text']}/{row['runs']}"]
        table.add_row(task if first else "", row["method"], speed[0], *compared)
    Console().print(table)
    note("Geometric means of the speed after the first token. The range runs from the worst run to the best.")
