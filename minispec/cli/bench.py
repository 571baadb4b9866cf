"""`minispec bench`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from minispec.cli.flags import DecodeFlags, Json, ModelFlags, PromptsFile, requests_of
from minispec.cli.terminal import note, printable
from minispec.engine.methods import FIXED_K, SELF
from minispec.engine.options import Options, check_count
from minispec.engine.prompt_file import Entry, read_prompts

if TYPE_CHECKING:
    from minispec.engine.pair import Pair
    from minispec.lab.measure.harness import Method


def bench(
    models: ModelFlags,
    decoding: DecodeFlags,
    prompts: PromptsFile = None,
    repeats: Annotated[int, Option(metavar="N", help="Times to go through the prompts.")] = 1,
    as_json: Json = False,
) -> None:
    """Time every method against plain decoding, by task, at 96 tokens.

    A built-in --drafter or --verifier narrows the table down. One of your own, as module:name, is added to it.
    """
    options = decoding.options(max_tokens=96, seed=0)
    check_count("repeats", repeats)
    entries = None if prompts is None else read_prompts(prompts)
    from minispec.lab.measure.bench import chosen_methods
    from minispec.lab.measure.harness import OurMethod, warm_up
    from minispec.lab.measure.plan import own_prompts

    engine = models.open()
    pair = engine.pair
    entries = entries or own_prompts(pair, options)
    requests_of(engine, entries, options)
    if options.drafter == FIXED_K:
        pair.require_draft()
    methods = {name: OurMethod(name, engine, own) for name, own in chosen_methods(pair, options).items()}
    for line in warm_up(methods, entries, strict=options.drafter == SELF):
        note(line)
    time_and_print(pair, methods, entries * repeats, options, as_json)


def time_and_print(
    pair: "Pair", methods: Mapping[str, "Method"], entries: Sequence[Entry], options: Options, as_json: bool
) -> None:
    """Run the methods side by side, and print how each did against the first. Ctrl-C prints what is finished."""
    from rich.console import Console
    from rich.progress import track

    from minispec.lab.measure.bench import fixed_k_described, summary, trial_as_json
    from minispec.lab.measure.harness import run_trials
    from minispec.lab.measure.machine import describe

    done, names, trials = [], list(methods), run_trials(pair, methods, entries, options)
    try:
        for trial in track(trials, "Timing", len(entries), console=Console(stderr=True), transient=True):
            done.append(trial)
    finally:
        if done and as_json:
            setup = {"target": pair.target_name, "draft": pair.draft_name, "options": asdict(options)}
            results = {"summary": summary(done, names), "trials": [trial_as_json(trial, names) for trial in done]}
            print(json.dumps({**setup, "machine": describe(pair), **results}))
        elif done:
            _print_table(summary(done, names))
            note("Speeds are geometric means, after the first token. The range runs from the worst prompt to the best.")
            if any(name.partition("+")[0] == FIXED_K for name in names):
                note(f"--drafter model is {fixed_k_described(pair, options)}.")


def _print_table(rows: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from minispec.lab.measure.bench import title

    def shown(value: float | None, form: str = "{:.2f}") -> str:
        return "–" if value is None else form.format(value)

    # Tasks head their sections, rather than fill a column, so that the table fits 80 columns.
    heads = ("tokens/s", "speed-up", "range", "α", "tokens\na round", "same\ntext")
    columns = Column("method", overflow="fold"), *(Column(head, justify="right", no_wrap=True) for head in heads)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for row in rows:
        baseline = row["method"] == rows[0]["method"]
        if baseline:
            table.add_section()
            table.add_row(Text("all tasks" if row["task"] is None else printable(row["task"]), "bold"))
        compared = [
            shown(row["speedup"], "{:.2f}×"),
            "–" if row["speedup"] is None else f"{row['speedup_min']:.2f}–{row['speedup_max']:.2f}",
            shown(row["acceptance_rate"]),
            shown(row["tokens_per_round"]),
            f"{row['same_text']}/{row['runs']}",
        ]
        name = Text(f"  {printable(title(row['method']))}")
        table.add_row(name, shown(row["tokens_per_s"], "{:.1f}"), *([] if baseline else compared))
    Console().print(table)
