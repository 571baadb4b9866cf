"""Take the figures of docs/performance.md on this machine, and print them as Markdown tables.

    python scripts/figures.py --prompts spec-bench.jsonl [SECTION...]

The sections, all of which run unless some are named:

    command   from the command to its exit, for 16 and 128 tokens, and the peak memory
    greedy    every method on the prompts, and each --peer
    sampled   every method on the prompts at temperature 0.8
    long      four prompts that are --context tokens long
    costs     a pass over 1 to 16 tokens, and a step of each draft
    drafts    auto with a useless draft, and with one that is dearer than its target

The target reads each prompt once, and every method decodes from that cache. Drafts start empty, so their prefill is
timed. --out is saved after every prompt, and keeps the sections of earlier runs that this one doesn't repeat.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from pydoc_data.topics import topics
from time import perf_counter
from typing import Annotated, Any

import numpy as np
from bench_peers import PeerFlags
from figure_tables import tables
from safetensors.numpy import load_file, save_file
from typer import Argument, Option

from minispec.cli.flags import ModelFlags, PromptsFile, check_entries, command
from minispec.cli.terminal import new_app, note, run
from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json
from minispec.engine.methods import DRAFTERS
from minispec.engine.options import Options, check_count
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import Entry, read_prompts
from minispec.engine.workspace import Workspace
from minispec.lab.measure.bench import fixed_k_described
from minispec.lab.measure.harness import SELF_DRAFT, Method, OurMethod, run_trials, timed_workspace, warm_up
from minispec.lab.measure.machine import describe
from minispec.lab.measure.plan import own_prompts
from minispec.lab.measure.speedups import speed
from minispec.lab.results import PLAIN
from minispec.model.hub import locate
from minispec.model.timing import pass_seconds

SECTIONS = ("command", "greedy", "sampled", "long", "costs", "drafts")
METHODS = ("model", "auto", "alone", "self")  # "alone" is auto with no draft model
TEMPERATURES = {"greedy": 0.0, "sampled": 0.8}
COMMAND_PROMPT = "Explain how a hash table works, with an example in Python."
QUESTIONS = {
    "summary": "Summarise what the manual says about exceptions.",
    "question": "According to the manual, when does the finally clause run? Quote the passage.",
    "explanation": "Explain to a beginner what the code does.",
    "code": "Write unit tests for the code. Give only the tests.",
}

Record = tuple[str, dict[str, Any]]  # a section's name, and what it has measured so far


@dataclass(frozen=True)
class Sizes:
    every: Annotated[int, Option(metavar="N", help="Take every Nth prompt.")] = 1
    max_tokens: Annotated[int, Option(metavar="N", help="The length of each text.")] = 96
    context: Annotated[int, Option(metavar="N", help="The length of the long prompts.")] = 4000
    repeats: Annotated[int, Option(metavar="N", help="Of each command, whose median is taken.")] = 3


class Bench:
    """A loaded pair and its methods, which all decode from one cache of the target."""

    def __init__(self, pair: Pair, options: Options, entries: list[Entry], chosen: list[str]) -> None:
        self.pair, self.options = pair, options
        self.workspace = workspace = timed_workspace(pair)
        self.methods: dict[str, OurMethod] = {}
        self._add(PLAIN, workspace, "none")
        if "model" in chosen and pair.draft_name:
            self._add(fixed_k_described(pair, options), workspace, "model")
        if "auto" in chosen and pair.draft_name:
            self._add("auto", workspace, "auto")
        if "self" in chosen and SELF_DRAFT in DRAFTERS:
            self._add("self-draft, K = 5", workspace, SELF_DRAFT)
        for line in warm_up(self.methods, entries):
            note(line)
        if "alone" in chosen:
            without_draft = Pair(pair.target_name, None, pair.ops.name)
            # It takes over the loaded weights, which would otherwise be in memory twice.
            vars(without_draft).update({k: v for k, v in vars(pair).items() if k in ("ops", "target", "self_draft")})
            alone = timed_workspace(without_draft)
            alone.target = workspace.target
            self._add(name := "auto, no draft model", alone, "auto")
            warm_up({name: self.methods[name]}, entries)

    def _add(self, name: str, workspace: Workspace, drafter: str) -> None:
        self.methods[name] = OurMethod(name, workspace, replace(self.options, drafter=drafter), prefill=False)

    def at(self, temperature: float) -> dict[str, Method]:
        return {
            name: replace(method, options=replace(method.options, temperature=temperature))
            for name, method in self.methods.items()
        }

    def side_by_side(self, sections: dict[str, dict[str, Method]], entries: list[Entry]) -> Iterator[Record]:
        """The sections take turns on each prompt, so the target reads it once for them all."""
        done: dict[str, list] = {name: [] for name in sections}
        trials = {name: run_trials(self.pair, methods, entries, self.options) for name, methods in sections.items()}
        for number, entry in enumerate(entries, 1):
            self.workspace.target.score(self.pair.encode(*entry.request(self.options)))
            for name, methods in sections.items():
                done[name].append(trial := next(trials[name]))
                speeds = "; ".join(f"{each['method']}: {speed([each]) or 0:.1f}" for each in trial["runs"])
                note(f"{name}, prompt {number} of {len(entries)} ({entry.task}), tokens a second. {speeds}")
                yield name, self.setup() | {"methods": list(methods), "trials": done[name], "prompts": len(entries)}

    def setup(self) -> dict[str, Any]:
        return setup(self.pair) | {"max_tokens": self.options.max_tokens}


def setup(pair: Pair) -> dict[str, Any]:
    return {"target": pair.target_name, "draft": pair.draft_name, "machine": describe(pair)}


def commands(pair: Pair, models: ModelFlags, repeats: int) -> Iterator[Record]:
    """This comes before any weights are loaded here, as a child's peak memory starts from its parent's."""
    flags = [part for name, value in asdict(models).items() if value is not None for part in (f"--{name}", str(value))]

    def timed(drafter: str, tokens: int) -> dict[str, Any]:
        arguments = ["generate", COMMAND_PROMPT, *flags, "--drafter", drafter, "--max-tokens", str(tokens), "--json"]
        start = perf_counter()
        with subprocess.Popen([sys.executable, "-m", "minispec", *arguments], stdout=subprocess.PIPE) as child:
            assert child.stdout is not None
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - start
        if status:
            raise MinispecError(f"this failed: minispec {' '.join(arguments)}")
        note(f"command, {tokens} tokens, --drafter {drafter}: {seconds:.1f} s")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        written = len(json.loads(output)["tokens"])
        return {"drafter": drafter, "max_tokens": tokens, "tokens": written, "seconds": seconds, "peak_bytes": peak}

    timed("auto", 128)  # not counted: it compiles the kernels, and fills the system's file cache
    stored = sum(checkpoint.bytes for checkpoint in (pair.target_checkpoint, pair.draft_checkpoint) if checkpoint)
    runs = []
    for _ in range(repeats):
        runs += [timed(drafter, tokens) for tokens in (16, 128) for drafter in ("none", "auto")]
        yield "command", setup(pair) | {"checkpoint_bytes": stored, "runs": runs}


def long_prompts(pair: Pair, options: Options, length: int) -> list[Entry]:
    """Four requests about one document, so that the target reads it once: half Python's manual, and half argparse."""
    half = (min(length, pair.config.context - options.max_tokens) - 100) // 2
    if half < 1:
        raise MinispecError("--context must be over 100 tokens, and leave room for the answer")
    manual = "\n".join(topics[name] for name in ("try", "exceptions", "raise", "with", "types"))
    source = Path(argparse.__file__).read_text(encoding="utf-8")
    code = source[source.index("class HelpFormatter") :]
    manual, code = (pair.tokenizer.decode(list(pair.tokenizer.encode(text))[:half]) for text in (manual, code))
    document = f"From Python's manual:\n\n{manual}\n\nSome code:\n\n{code}\n\n"
    return [Entry(document + question, task) for task, question in QUESTIONS.items()]


def costs(bench: Bench) -> Iterator[Record]:
    """The drafts' steps are timed inside the rounds of a text, and so is the plain step that they are counted in."""
    entry, target = Entry(COMMAND_PROMPT), bench.workspace.target
    passes = pass_seconds([(target, n) for n in range(1, 17)], bench.pair.encode(entry.prompt, bench.options))
    methods = [method for method in bench.methods.values() if method.options.drafter != "auto"]
    yield "costs", bench.setup() | {"pass_seconds": passes, "runs": [method.run(entry) for method in methods]}


def bad_drafts(pair: Pair, models: ModelFlags, options: Options) -> Iterator[Record]:
    """A draft with shuffled weights is useless. With the pair's roles swapped, the draft is the dearer one."""
    draft, entries = pair.require_draft()[0], own_prompts(pair, options)[::3]
    with tempfile.TemporaryDirectory() as folder:
        shuffled = shutil.copytree(locate(draft, note), Path(folder) / "shuffled")
        for file in shuffled.glob("*.safetensors"):
            random = np.random.default_rng(0)
            tensors = {name: tensor[random.permutation(len(tensor))] for name, tensor in load_file(file).items()}
            file.unlink()
            save_file(tensors, file)
        for name, roles in {"useless": (pair.target_name, str(shuffled)), "dearer": (draft, pair.target_name)}.items():
            # Lookup and the self-draft still help auto, so it is timed without the draft too.
            bench = Bench(Pair(*roles, models.backend, models.threads), options, entries, ["auto", "alone"])
            for section, record in bench.side_by_side({name: bench.at(0.0)}, entries):
                yield section, record | ({"draft": f"{draft}, shuffled"} if name == "useless" else {})
            del bench


def figures(
    models: ModelFlags,
    sizes: Sizes,
    others: PeerFlags,
    sections: Annotated[list[str] | None, Argument(metavar="[SECTION...]")] = None,
    prompts: PromptsFile = None,
    peer: Annotated[list[str] | None, Option(metavar="METHOD", help="Of bench_peers.py. Repeatable.")] = None,
    skip: Annotated[list[str] | None, Option(metavar="|".join(METHODS), help="Leave it out. Repeatable.")] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The measurements, as JSON.")] = Path("figures.json"),
    show: Annotated[bool, Option("--show", help="Measure nothing: print the tables of --out.")] = False,
) -> None:
    sections, skip = sections or list(SECTIONS), skip or []
    for given, known in ((sections, SECTIONS), (skip, METHODS)):
        if unknown := [name for name in given if name not in known]:
            raise MinispecError(f"{unknown[0]!r} isn't one of {', '.join(known)}")
    for name, value in asdict(sizes).items():
        check_count(name, value)
    saved = read_json(out, optional=not show)
    with fields_of(out):
        earlier = tables(saved)  # a file that isn't ours is refused, not overwritten
    if show:
        print(earlier)
        return

    pair, options = models.open(), Options(max_tokens=sizes.max_tokens, seed=1)
    entries = (own_prompts(pair, options) if prompts is None else read_prompts(prompts))[:: sizes.every]
    check_entries(pair, entries, options)
    if "drafts" in sections:
        pair.require_draft()
    long = long_prompts(pair, options, sizes.context) if "long" in sections else []

    def with_the_pair() -> Iterator[Record]:
        """It opens a pair of its own, so that the weights are freed when it ends."""
        bench = Bench(models.open(), options, entries, [name for name in METHODS if name not in skip])
        if short := {name: bench.at(each) for name, each in TEMPERATURES.items() if name in sections}:
            with ExitStack() as stack:
                if peer and "greedy" in short:
                    short["greedy"] |= {n: others.open(n, stack, pair, entries, options, models.threads) for n in peer}
                yield from bench.side_by_side(short, entries)
        if "costs" in sections:
            yield from costs(bench)
        if long:
            warm_up(bench.methods, long)
            yield from bench.side_by_side({"long": bench.at(0.0)}, long)

    records = chain(
        commands(pair, models, sizes.repeats) if "command" in sections else [],
        with_the_pair() if set(sections) - {"command", "drafts"} else [],
        bad_drafts(pair, models, options) if "drafts" in sections else [],
    )
    save(out, saved)  # an --out that can't be written to fails now
    try:
        for section, record in records:
            saved[section] = record
            save(out, saved)
    finally:
        print(tables(saved))


def save(path: Path, saved: dict[str, Any]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(saved), encoding="utf-8")
    partial.replace(path)


if __name__ == "__main__":
    app = new_app()
    app.command(help="\b\n" + __doc__.replace("\n\n", "\n\n\b\n"))(command(figures))
    run(app, "figures.py")
