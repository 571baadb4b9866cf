"""Take the figures of the docs on this machine, and print them as Markdown tables.

    python scripts/figures.py --prompts spec-bench.jsonl [SECTION[:N]...]

The sections, all of which run unless some are named. With :N, a section takes every Nth prompt.

    command   from the command to its exit, for 16 and 128 tokens, and the peak memory
    greedy    every method on the prompts, and each --peer
    sampled   every method on the prompts at temperature 0.8
    costs     a pass over 1 to 16 tokens, and a step of each draft
    long      four prompts that are --context tokens long
    drafts    a useless draft, and one that is dearer than its target, on every fourth of minispec's own prompts
    other     the prompts with --other as the target, alone and with the same draft
    lab       `minispec lab`, for the charts and the table of docs/lab.md

The target reads each prompt once, and every method decodes from that cache. Drafts start empty, so their prefill is
timed. --out is saved after every prompt, and keeps the sections of earlier runs that this one doesn't repeat. A section
that fails doesn't stop the others. The exit status is then 2, as it is if a text of auto's isn't plain decoding's.
"""

import argparse
import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from pydoc_data.topics import topics
from time import perf_counter
from typing import Annotated, Any

import numpy as np
from bench_peers import PeerFlags
from figure_tables import ALONE, SELF_K, changed_texts, tables
from safetensors.numpy import load_file, save_file
from typer import Argument, Option

from minispec.cli.flags import ModelFlags, PromptsFile, command, requests_of
from minispec.cli.terminal import new_app, note, run
from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json
from minispec.engine.api import Engine
from minispec.engine.methods import AUTO, FIXED_K, SELF
from minispec.engine.options import Options, check_count
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import Entry, read_prompts
from minispec.lab.folder import RESULTS, Folder
from minispec.lab.measure.bench import fixed_k_described
from minispec.lab.measure.harness import Method, OurMethod, rotated, run_trial, warm_up
from minispec.lab.measure.machine import describe
from minispec.lab.measure.plan import own_prompts
from minispec.lab.measure.speedups import speed
from minispec.lab.results import PLAIN, Trial
from minispec.lab.results_file import read_results
from minispec.model.cache import Reader
from minispec.model.hub import locate
from minispec.model.timing import pass_seconds

SECTIONS = ("command", "greedy", "sampled", "costs", "long", "drafts", "other", "lab")
METHODS = (FIXED_K, AUTO, "alone", SELF)  # "alone" is auto with no draft model
CHARTS = ("speed-vs-k", "acceptance", "latency", "losslessness", "drafts", "row-costs")  # those in docs/lab.md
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
    max_tokens: Annotated[int, Option(metavar="N", help="The length of each text.")] = 96
    context: Annotated[int, Option(metavar="N", help="The length of the long prompts.")] = 4000
    repeats: Annotated[int, Option(metavar="N", help="Of each command, whose median is taken.")] = 3


@dataclass(frozen=True)
class LabFlags:
    lab: Annotated[Path, Option("--lab-out", metavar="DIR", help="Where the lab's report goes.")] = Path("lab-report")
    quick: Annotated[bool, Option("--quick", help="Run the lab with --quick.")] = False
    charts: Annotated[Path | None, Option(metavar="DIR", help="Copy the lab's charts here: docs/images.")] = None


@dataclass(frozen=True)
class Section:
    name: str
    methods: dict[str, Method]
    every: int = 1  # it takes every Nth prompt
    trials: list[Trial] = field(default_factory=list)


class Bench:
    """A loaded pair and its methods, which all decode from one cache of the target."""

    def __init__(self, pair: Pair, options: Options, entries: list[Entry], chosen: Sequence[str]) -> None:
        self.pair, self.options = pair, options
        self.engine = engine = Engine(pair, caches=1)
        self.methods = {PLAIN: self._method(PLAIN, engine, "none")}
        names = {FIXED_K: fixed_k_described(pair, options), AUTO: AUTO} if pair.draft_name else {}
        for drafter, name in (names | {SELF: SELF_K}).items():
            if drafter in chosen:
                self.methods[name] = self._method(name, engine, drafter)
        for line in warm_up(self.methods, entries):
            note(line)
        if "alone" in chosen:
            without_draft = Pair(pair.target_name, None, pair.ops.name)
            # It takes over the loaded weights, which would otherwise be in memory twice.
            vars(without_draft).update({k: v for k, v in vars(pair).items() if k in ("ops", "target", "self_draft")})
            alone = Engine(without_draft, caches=1)
            self.methods[ALONE] = self._method(ALONE, alone, AUTO)
            warm_up({ALONE: self.methods[ALONE]}, entries)

    def _method(self, name: str, engine: Engine, drafter: str) -> OurMethod:
        return OurMethod(name, engine, replace(self.options, drafter=drafter), prefill=False)

    def at(self, temperature: float) -> dict[str, Method]:
        return {
            name: replace(method, options=replace(method.options, temperature=temperature))
            for name, method in self.methods.items()
        }

    def side_by_side(self, entries: list[Entry], *sections: Section) -> Iterator[Record]:
        """The sections take turns on each prompt, so the target reads it once for them all."""
        for number, entry in enumerate(entries):
            prompt = self.pair.encode(*entry.request(self.options))
            for section in (section for section in sections if number % section.every == 0):
                trials, count = section.trials, len(entries[:: section.every])
                trials.append(run_trial(rotated(section.methods, len(trials)), entry, len(prompt)))
                speeds = "; ".join(f"{run['method']}: {speed([run]) or 0:.1f}" for run in trials[-1]["runs"])
                note(f"{section.name}, prompt {len(trials)} of {count} ({entry.task}), tokens a second. {speeds}")
                measured = {"methods": list(section.methods), "trials": trials, "prompts": len(entries)}
                yield section.name, self.setup() | measured

    def setup(self) -> dict[str, Any]:
        return setup(self.pair) | {"max_tokens": self.options.max_tokens}


def setup(pair: Pair) -> dict[str, Any]:
    return {"target": pair.target_name, "draft": pair.draft_name, "machine": describe(pair)}


def minispec(name: str, models: ModelFlags, *arguments: str) -> dict[str, Any]:
    """Run a command in a process of its own. Its standard output, its time and its peak memory."""
    flags = [part for flag, value in asdict(models).items() if value is not None for part in (f"--{flag}", str(value))]
    line, start = ["minispec", name, *flags, *arguments], perf_counter()
    with subprocess.Popen([sys.executable, "-m", *line], stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise MinispecError(f"this failed: {' '.join(line)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"output": output, "seconds": perf_counter() - start, "peak_bytes": peak}


def commands(pair: Pair, models: ModelFlags, repeats: int, chosen: Sequence[str]) -> Iterator[Record]:
    """This comes before any weights are loaded here, as a child's peak memory starts from its parent's."""

    def timed(drafter: str, tokens: int) -> dict[str, Any]:
        done = minispec("generate", models, COMMAND_PROMPT, "--drafter", drafter, "--max-tokens", str(tokens), "--json")
        note(f"command, {tokens} tokens, --drafter {drafter}: {done['seconds']:.1f} s")
        return {"drafter": drafter, "max_tokens": tokens, "tokens": json.loads(done.pop("output"))["tokens"], **done}

    timed(AUTO, 128)  # not counted: it compiles the kernels, and fills the system's file cache
    drafters = ["none", FIXED_K, AUTO] if FIXED_K in chosen and pair.draft_name else ["none", AUTO]
    stored = sum(files.checkpoint.bytes for files in (pair.target_files, pair.draft_files) if files)
    runs = []
    for _ in range(repeats):
        runs += [timed(drafter, tokens) for tokens in (16, 128) for drafter in drafters]
        yield "command", setup(pair) | {"checkpoint_bytes": stored, "runs": runs}


def lab(pair: Pair, models: ModelFlags, flags: LabFlags) -> Iterator[Record]:
    minispec("lab", models, "--seed", "0", "--out", str(flags.lab), *(["--quick"] if flags.quick else []))
    yield "lab", setup(pair) | {"results": read_results(flags.lab / RESULTS)}
    if flags.charts is not None:
        for chart in CHARTS:
            shutil.copy(flags.lab / f"{chart}.png", flags.charts)


def long_prompts(pair: Pair, options: Options, length: int) -> list[Entry]:
    """Four requests about one document, so that the target reads it once: half Python's manual, and half argparse."""
    half = min(length - 50, pair.config.context - options.max_tokens - 100) // 2  # the template and a question follow
    if half < 1:
        raise MinispecError("--context must be over 50 tokens, and leave room for the answer")
    manual = "\n".join(topics[name] for name in ("try", "exceptions", "raise", "with", "types"))
    source = Path(argparse.__file__).read_text(encoding="utf-8")
    code = source[source.index("class HelpFormatter") :]
    manual, code = (pair.tokenizer.decode(list(pair.tokenizer.encode(text))[:half]) for text in (manual, code))
    document = f"From Python's manual:\n\n{manual}\n\nSome code:\n\n{code}\n\n"
    return [Entry(document + question, task) for task, question in QUESTIONS.items()]


def costs(bench: Bench) -> Iterator[Record]:
    """The drafts' steps are timed inside the rounds of a text, and so is the plain step that they are counted in."""
    entry, target = Entry(COMMAND_PROMPT), Reader(bench.pair.target)
    passes = pass_seconds([(target, n) for n in range(1, 17)], bench.pair.encode(entry.prompt, bench.options))
    methods = [method for method in bench.methods.values() if method.options.drafter != AUTO]
    measured = {"pass_seconds": passes, "runs": [method.run(entry) for method in methods]}
    yield "costs", bench.setup() | measured | {"target_bytes": bench.pair.target_checkpoint.bytes}


def bad_drafts(pair: Pair, models: ModelFlags, options: Options, chosen: Sequence[str]) -> Iterator[Record]:
    """A draft with shuffled weights is useless. With the pair's roles swapped, the draft is the dearer one."""
    draft, entries = pair.require_draft()[0], own_prompts(pair, options)[::4]
    with tempfile.TemporaryDirectory() as folder:
        shuffled = shutil.copytree(locate(draft, note), Path(folder) / "shuffled")
        for file in shuffled.glob("*.safetensors"):
            random = np.random.default_rng(0)
            tensors = {name: tensor[random.permutation(len(tensor))] for name, tensor in load_file(file).items()}
            file.unlink()
            save_file(tensors, file)
        for name, roles in {"useless": (pair.target_name, str(shuffled)), "dearer": (draft, pair.target_name)}.items():
            # Lookup and the self-draft still help auto, so "alone" shows what the bad draft costs it.
            bench = Bench(Pair(*roles, models.backend, models.threads), options, entries, chosen)
            for section, record in bench.side_by_side(entries, Section(name, bench.at(0.0))):
                yield section, record | ({"draft": f"{draft}, shuffled"} if name == "useless" else {})
            del bench


def strides(sections: Sequence[str]) -> dict[str, int]:
    """For each SECTION[:N], its N."""
    found = {}
    for section in sections:
        name, colon, every = section.partition(":")
        if name not in SECTIONS:
            raise MinispecError(f"{name!r} isn't one of {', '.join(SECTIONS)}")
        if colon and not (name in (*TEMPERATURES, "other") and every.isdecimal() and int(every)):
            raise MinispecError(f"{section!r}: only greedy, sampled and other take :N, and N is 1 or more")
        found[name] = int(every or 1)
    return found


def figures(
    models: ModelFlags,
    sizes: Sizes,
    peers: PeerFlags,
    lab_flags: LabFlags,
    sections: Annotated[list[str] | None, Argument(metavar="[SECTION[:N]...]")] = None,
    prompts: PromptsFile = None,
    other: Annotated[str, Option(metavar="MODEL", help="The section other's target.")] = "HuggingFaceTB/SmolLM3-3B",
    peer: Annotated[list[str] | None, Option(metavar="METHOD", help="Of bench_peers.py. Repeatable.")] = None,
    skip: Annotated[list[str] | None, Option(metavar="|".join(METHODS), help="Leave it out. Repeatable.")] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The measurements, as JSON.")] = Path("figures.json"),
    show: Annotated[bool, Option("--show", help="Measure nothing: print the tables of --out.")] = False,
) -> None:
    every, skip = strides(sections or SECTIONS), skip or []
    if unknown := [name for name in skip if name not in METHODS]:
        raise MinispecError(f"{unknown[0]!r} isn't one of {', '.join(METHODS)}")
    chosen = [name for name in METHODS if name not in skip]
    for name, value in asdict(sizes).items():
        check_count(name, value)
    saved = read_json(out, optional=not show)
    with fields_of(out):
        earlier = tables(saved)  # a file that isn't ours is refused, not overwritten
    if show:
        print(earlier)
        return

    # Whatever can be refused is refused now, and not an hour in.
    pair, options = models.open().pair, Options(max_tokens=sizes.max_tokens, seed=1)
    entries = own_prompts(pair, options) if prompts is None else read_prompts(prompts)
    requests_of(Engine(pair), entries, options)
    long = long_prompts(pair, options, sizes.context) if "long" in every else []
    others = replace(models, target=other, draft=pair.draft_name)
    if "other" in every:
        requests_of(others.open(), entries[:: every["other"]], options)
    if "drafts" in every or "lab" in every:
        pair.require_draft()
    if "lab" in every:
        for folder in filter(None, (lab_flags.lab, lab_flags.charts)):
            Folder(folder)
    for name in peer or []:
        if name.startswith("llama"):  # the other peers would load their weights into this process
            with ExitStack() as stack:
                peers.open(name, stack, pair, entries, options, models.threads)
    save(out, saved)

    # Each job opens a pair of its own, so that the weights are freed when it ends.
    def with_the_pair() -> Iterator[Record]:
        bench = Bench(models.open().pair, options, entries, chosen)
        short = [Section(name, bench.at(each), every[name]) for name, each in TEMPERATURES.items() if name in every]
        with ExitStack() as stack:
            for name in (peer or []) if "greedy" in every else []:
                short[0].methods[name] = peers.open(name, stack, pair, entries, options, models.threads)
            yield from bench.side_by_side(entries, *short)
        if "costs" in every:
            yield from costs(bench)
        if long:
            yield from bench.side_by_side(long, Section("long", bench.at(0.0)))

    def with_the_other() -> Iterator[Record]:
        bench = Bench(others.open().pair, options, entries[:: every["other"]], chosen)
        yield from bench.side_by_side(entries, Section("other", bench.at(0.0), every["other"]))

    jobs = {
        ("command",): commands(pair, models, sizes.repeats, chosen),
        ("greedy", "sampled", "costs", "long"): with_the_pair(),
        ("drafts",): bad_drafts(pair, models, options, [name for name in chosen if name != SELF]),
        ("other",): with_the_other(),
        ("lab",): lab(pair, models, lab_flags),
    }
    faults = []
    try:
        for names, job in jobs.items():
            if wanted := [name for name in names if name in every]:
                faults += run_job(", ".join(wanted), job, saved, out)
    finally:
        print(tables(saved))
    if faults:
        raise MinispecError("; ".join(faults))


def run_job(name: str, job: Iterator[Record], saved: dict[str, Any], out: Path) -> list[str]:
    """Save each record as it comes. The result says what went wrong."""
    start, faults = perf_counter(), {}
    try:
        for section, record in job:
            saved[section] = record
            save(out, saved)
            if changed_texts(record) and section not in faults:
                note(fault := f"in {section}, a text of auto's isn't plain decoding's")
                faults[section] = fault
    except Exception as error:  # the other jobs' minutes are worth more than a prompt exit
        traceback.print_exc()
        faults[name] = f"{name} stopped early: {error}"
    gc.collect()
    note(f"{name}: {(perf_counter() - start) / 60:.1f} min")
    return list(faults.values())


def save(path: Path, saved: dict[str, Any]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(saved), encoding="utf-8")
    partial.replace(path)


if __name__ == "__main__":
    app = new_app()
    app.command(help="\b\n" + __doc__.replace("\n\n", "\n\n\b\n"))(command(figures))
    run(app, "figures.py")
