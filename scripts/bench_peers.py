"""`minispec bench` with other decoders, and `auto` with a technique removed, on the same weights and threads.

    python scripts/bench_peers.py --prompts FILE --llama-cpp BUILD/bin --gguf FOLDER plain auto llama:q8_0

The first method is the baseline. Besides those of `minispec bench`:

    llama:f16, llama:q8_0, llama:q4_0    llama.cpp, plain, on FOLDER/target-TYPE.gguf
    llama-spec:N:P[:TYPES]               the f16 target with FOLDER/draft-q8_0.gguf: at most N guesses, of
                                         probability P or more, by llama.cpp's --spec-type TYPES
    transformers:DTYPE, assisted:DTYPE   transformers' generate, without and with the draft
    auto-without:TECHNIQUE               int8, lookup, runners-up, companions or window
"""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

from typer import Argument, Option

from minispec.auto.costs import calibrate
from minispec.cli.bench import compare
from minispec.cli.flags import Json, ModelFlags, command
from minispec.cli.terminal import new_app, note, run
from minispec.common.errors import MinispecError
from minispec.engine.generation import Workspace
from minispec.engine.options import Options
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import read_prompts
from minispec.lab.measure.bench import METHODS, Method, Timing, our_method
from minispec.model.cache import Reader
from minispec.model.hub import locate
from minispec.ops.choose import default_threads

Encode = Callable[[str], list[int]]
REMOVALS: dict[str, dict[str, Any]] = {
    "int8": {},
    "lookup": {"minispec.auto.guesses.longest_match": lambda text: (0, 0)},
    "runners-up": {"minispec.auto.odds.OFFERS": 1},
    "companions": {"minispec.auto.guesses.WORTH_A_ROW": 1.0},
    "window": {"minispec.auto.window.Window.view": lambda self, text, affordable: text},
}


def timing(tokens: list[int], first: float, later: float) -> Timing:
    return Timing(tokens, first, (len(tokens) - 1) / later if len(tokens) > 1 else None, {})


def llama_cpp(stack: ExitStack, arguments: list[str], encode: Encode, max_tokens: int) -> Method:
    """A llama-server of our own on the loopback address, timed by its own clock."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [*arguments, "--host", "127.0.0.1", "--port", str(port), "--parallel", "1", "--cache-ram", "0"]
    server = stack.enter_context(subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    stack.callback(server.terminate)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(ids: list[int], count: int) -> Timing:
        body = {"prompt": ids, "n_predict": count, "temperature": 0, "cache_prompt": False, "return_tokens": True}
        with opener.open(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()) as response:
            reply = json.load(response)
        return timing(reply["tokens"], reply["timings"]["prompt_ms"] / 1e3, reply["timings"]["predicted_ms"] / 1e3)

    for _ in range(300):
        if server.poll() is not None:
            break
        with suppress(OSError):  # still loading
            complete(encode("Hello"), 8)
            return lambda prompt: complete(encode(prompt), max_tokens)
        time.sleep(1)
    raise MinispecError(f"llama.cpp didn't start; try it by hand: {' '.join(arguments)}")


@cache
def torch_model(name: str, dtype: str) -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(locate(name, note), dtype=dtype)


class Stopwatch:
    """A streamer for `generate`, which hands it the prompt and then each round's tokens."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = []

    def put(self, tokens: Any) -> None:
        self.marks.append((time.perf_counter(), tokens.numel()))

    def end(self) -> None:
        pass


def transformers(pair: Pair, dtype: str, assisted: bool, threads: int, encode: Encode, max_tokens: int) -> Method:
    import torch

    torch.set_num_threads(threads)
    target = torch_model(pair.target_name, dtype)
    draft = torch_model(pair.require_draft()[0], dtype) if assisted else None

    def complete(ids: list[int], count: int) -> Timing:
        watch, start, batch = Stopwatch(), time.perf_counter(), torch.tensor([ids])
        options = {"max_new_tokens": count, "do_sample": False, "attention_mask": torch.ones_like(batch)}
        tokens = target.generate(batch, assistant_model=draft, streamer=watch, **options)[0, len(ids) :].tolist()
        # An assisted first round yields several tokens. All count as decoded, at no cost: that favours it.
        first, last = watch.marks[1][0], watch.marks[-1][0]
        return timing(tokens, first - start, last - first) if last > first else Timing(tokens, first - start, None, {})

    complete(encode("Hello"), 8)
    return lambda prompt: complete(encode(prompt), max_tokens)


def auto_without(technique: str, workspace: Workspace, options: Options) -> Method:
    if technique == "int8":
        pair = workspace.pair
        workspace = Workspace(pair, lambda: calibrate(pair.target, pair.draft, pair.tokenizer))
        workspace.draft = Reader(pair.draft)
    auto = our_method(workspace, options, "auto")

    def complete(prompt: str) -> Timing:
        with ExitStack() as stack:
            for name, replacement in REMOVALS[technique].items():
                stack.enter_context(patch(name, replacement))
            return auto(prompt)

    return complete


def peers(
    names: Annotated[list[str], Argument(metavar="METHOD...")],
    prompts: Annotated[Path, Option(metavar="FILE")],
    models: ModelFlags,
    llama: Annotated[Path, Option("--llama-cpp", metavar="FOLDER", help="Holds llama-server.")] = Path(),
    gguf: Annotated[Path, Option(metavar="FOLDER")] = Path(),
    max_tokens: int = 96,
    as_json: Json = False,
) -> None:
    entries, options, pair = read_prompts(prompts), Options(max_tokens=max_tokens), models.open()
    workspace, threads = Workspace(pair), models.threads or default_threads()

    def encode(prompt: str) -> list[int]:
        return pair.encode(prompt, options)

    context = max(len(encode(entry.prompt)) for entry in entries) + max_tokens + 64
    server = [str(llama / "llama-server"), "--threads", str(threads), "--ctx-size", str(context), "--model"]

    def method(stack: ExitStack, name: str) -> Method:
        match name.split(":"):
            case [ours] if ours in METHODS:
                return our_method(workspace, options, ours)
            case ["auto-without", technique] if technique in REMOVALS:
                return auto_without(technique, workspace, options)
            case ["llama", kind]:
                return llama_cpp(stack, [*server, str(gguf / f"target-{kind}.gguf")], encode, max_tokens)
            case ["llama-spec", most, least, *types]:
                models = [str(gguf / "target-f16.gguf"), "--model-draft", str(gguf / "draft-q8_0.gguf")]
                drafting = ["--spec-draft-n-max", most, "--spec-draft-p-min", least]
                kind_flags = ["--spec-type", *(types or ["draft-simple"])]
                return llama_cpp(stack, [*server, *models, *drafting, *kind_flags], encode, max_tokens)
            case ["transformers" | "assisted" as kind, dtype]:
                return transformers(pair, dtype, kind == "assisted", threads, encode, max_tokens)
        raise MinispecError(f"there is no method {name!r}; --help lists them")

    with ExitStack() as stack:
        compare(pair, {name: method(stack, name) for name in names}, entries, options, as_json)


if __name__ == "__main__":
    app = new_app()
    app.command(help="\b\n" + __doc__.replace("\n\n", "\n\n\b\n"))(command(peers))
    run(app, "bench_peers.py")
