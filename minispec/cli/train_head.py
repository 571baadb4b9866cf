"""`minispec train-head`."""

import io
import math
import signal
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from minispec.cli.flags import ModelFlags, PromptsFile
from minispec.cli.terminal import note
from minispec.common.errors import MinispecError
from minispec.common.files import read_text, write_whole
from minispec.engine.options import Options, check_count
from minispec.engine.prompt_file import read_prompts

if TYPE_CHECKING:
    from minispec.engine.pair import Pair
    from minispec.head.texts import Source
    from minispec.head.train import Point

MOST_WORKERS = 4


def train_head(
    models: ModelFlags,
    out: Annotated[Path, Option(metavar="DIR", help="The head's folder. A head that is there is trained further.")],
    minutes: Annotated[float, Option(metavar="N", help="How long to train.")] = 10,
    prompts: PromptsFile = None,
    text: Annotated[Path | None, Option(metavar="FILE", help="Plain text for the target to read.")] = None,
) -> None:
    """Train an EAGLE-3 head for a target. With no file, the target writes its own texts."""
    if not 0 < minutes < math.inf:
        raise MinispecError(f"--minutes must be a finite number above 0, not {minutes:g}")
    if prompts and text:
        raise MinispecError("give --prompts or --text, not both")
    if models.draft is not None:
        raise MinispecError("train-head takes no --draft; to train a head further, give its folder as --out")
    check_count("threads", models.threads, optional=True)
    from threadpoolctl import threadpool_limits

    from minispec.common.machine import usable_cpus
    from minispec.head.train import CURVE, Training

    # Several workers with a thread each beat one with several, since NumPy's elementwise work takes only one.
    cpus = models.threads or usable_cpus()
    workers = min(cpus, MOST_WORKERS)
    pair = replace(models, threads=cpus // workers).open(with_draft=False).pair
    source, held_out = _sources(pair, prompts, text)
    training, target = Training(pair.target_files, out), pair.target
    workers = workers if pair.ops.name in ("cpu", "numpy") else 1

    note(f"{'Continuing' if training.curve else 'Training'} for {minutes:g} minutes. Ctrl-C ends early, and saves.")
    print(f"{'minutes':>7} {'tokens written':>15} {'trained on':>11}   α by depth, held out: at temperature 1; greedy")
    previous = signal.signal(signal.SIGINT, lambda *_: training.stop.set())
    try:
        with threadpool_limits(cpus // workers, "blas"):
            for point in training.run(target, source, held_out, minutes, workers):
                alphas = "; ".join(" ".join(f"{a:.2f}" for a in row) for row in (point.alpha, point.greedy_alpha))
                print(f"{point.minutes:7.1f} {point.written:15,} {point.trained:11,}   {alphas}", flush=True)
                write_whole(out / CURVE, _chart(training.curve))
    finally:
        signal.signal(signal.SIGINT, previous)
    note(
        f'Try it: minispec bench --target "{pair.target_name}" --draft "{out}" --drafter model --drafter auto -k 1,2,3'
    )


def _sources(pair: "Pair", prompts: Path | None, text: Path | None) -> "tuple[Source, Source]":
    """For training, and held out."""
    import numpy as np

    from minispec.head.texts import LENGTH, LONGEST, Source, turns_of

    eos, length = pair.config.eos, min(LENGTH, pair.config.context)
    if text is not None:
        ids = np.fromiter(pair.tokenizer.encode(read_text(text)), np.int32)
        if len(ids) < 2 * length:
            raise MinispecError(f"{text} is too short to train on: it has {len(ids)} tokens, and needs {2 * length}")
        parts = np.split(ids, [-max(length, len(ids) // 20)])
        first, second = (
            Source(np.lib.stride_tricks.sliding_window_view(part, length), eos, None, length) for part in parts
        )
        return first, second
    turns = turns_of(lambda prompt: pair.encode(prompt, Options()), pair.tokenizer, eos) if pair.chat.source else None
    if prompts is None:  # a chat model plays the user too, and another starts from any one token
        starts = [[]] if turns else [[*pair.tokenizer.prefix, token] for token in range(pair.vocabulary)]
        return (Source(starts, eos, turns, length),) * 2
    given = [pair.encode(*entry.request(Options())) for entry in read_prompts(prompts)]
    length = min(max(length, 64 + max(map(len, given))), LONGEST, pair.config.context)
    given = [prompt[-max(1, length - 64) :] for prompt in given]
    kept_back = max(1, len(given) // 20)  # of a single prompt, other answers are held out
    return Source(given[:-kept_back] or given, eos, turns, length), Source(given[-kept_back:], eos, turns, length)


def _chart(curve: "list[Point]") -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = {"At temperature 1": [p.alpha for p in curve], "Greedy": [p.greedy_alpha for p in curve]}
    for axes, (title, alphas) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        axes.plot([point.written / 1e3 for point in curve], alphas, ".-", label=["guess 1", "guess 2", "guess 3"])
        axes.set(title=title, xlabel="training tokens written (thousands)", ylabel="α on held-out text", ylim=(0, 1))
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()
