"""`minispec generate`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from minispec.cli.flags import DecodeFlags, Json, ModelFlags, PromptsFile, note_settings, prompt_argument, requests_of
from minispec.cli.terminal import escape_exactly, note, printable
from minispec.common.errors import MinispecError
from minispec.engine.methods import needs_draft
from minispec.engine.options import check_count, drafter_of, seed_of
from minispec.engine.prompt_file import Entry, read_prompts

if TYPE_CHECKING:
    from minispec.engine.generation import Generation


def generate(
    models: ModelFlags,
    decoding: DecodeFlags,
    prompt: Annotated[str | None, Argument(metavar="[PROMPT]", help="The prompt, or - for standard input.")] = None,
    prompts: PromptsFile = None,
    samples: Annotated[int, Option(metavar="N", help="Completions of each prompt.")] = 1,
    logprobs: Annotated[
        int | None, Option(metavar="N", help="Print JSON with log-probabilities, and the N likeliest tokens.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Generate text, up to 256 tokens with --drafter auto unless told otherwise."""
    options = decoding.options(logprobs=logprobs)
    check_count("samples", samples)
    entries = _entries(prompt, prompts)
    engine = models.open(with_draft=needs_draft(drafter_of(options)))
    requests = requests_of(engine, entries, options)
    escape_exactly()
    seed = seed_of(options)
    for number, request in enumerate(requests):
        engine.forget()
        for sample in range(samples):
            with engine.start(request.changed(seed=seed + number * samples + sample)) as generation:
                if number == sample == 0:  # only now, so that a mistake gets its one line alone
                    note_settings(options, seed)
                if as_json or request.options.logprobs is not None:
                    print(json.dumps(asdict(generation.completion())), flush=True)
                else:
                    _stream(generation, with_seed=len(requests) * samples > 1)


def _entries(prompt: str | None, prompts: Path | None) -> list[Entry]:
    if prompts is not None and prompt is None:
        return read_prompts(prompts)
    if prompt is not None and prompts is None:
        return [Entry(prompt_argument(prompt))]
    raise MinispecError("give exactly one of a PROMPT, - for standard input, and --prompts FILE")


def _stream(generation: "Generation", with_seed: bool) -> None:
    from minispec.engine.records import summary

    on_terminal = sys.stdout.isatty()  # a file or a pipe gets the text exactly
    for step in generation:
        text = "".join(token.text for token in step.tokens)
        print(printable(text) if on_terminal else text, end="", flush=True)
    print(flush=True)
    completion = generation.completion()
    if sys.stderr.isatty():
        note(f"[{summary(completion)}]")
    elif with_seed and completion.seed is not None:
        note(f"[seed {completion.seed}]")
