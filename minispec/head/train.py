"""A run of training: where it starts from, what it measures, and the folder that it keeps."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event

import ml_dtypes
import numpy as np
from safetensors.numpy import save

from minispec.common.errors import MinispecError
from minispec.common.files import about_model, fields_of, read_json, refuse_foreign, write_whole
from minispec.head.folder import HeadFolder, head_shapes, new_settings
from minispec.head.learner import Learner, Muon, first_weights
from minispec.head.texts import Source, on_host, write
from minispec.head.workers import Schedule, Workers, commonest
from minispec.model.checkpoint import EMBEDDING
from minispec.model.files import ModelFiles
from minispec.model.transformer import Transformer

FILES = CONFIG, WEIGHTS, HISTORY, CURVE = "config.json", "model.safetensors", "training.json", "training.png"
DRAFT_VOCABULARY = 8192
RATE = 2.0  # the first learning rate, times the hidden size
HELD_OUT = 16  # texts
POINTS = 20  # on the curve of one run


@dataclass(frozen=True)
class Point:
    """How far training has come, over all its runs. α is by depth, on held-out text."""

    minutes: float
    written: int  # tokens
    trained: int  # tokens, counted each time that they are learnt from
    alpha: list[float]  # at temperature 1
    greedy_alpha: list[float]


class Training:
    """Of the head in `out`, or of a new one. Making it checks that folder, and reads none of the target's weights."""

    def __init__(self, files: ModelFiles, out: Path) -> None:
        self._out, self._files = out, files
        is_ours = "minispec_format_version" in read_json(out / CONFIG) if (out / CONFIG).is_file() else False
        for name in FILES:
            refuse_foreign(out / name, lambda _: is_ours)
        self.settings = new_settings(files.name, files.checkpoint, min(DRAFT_VOCABULARY, files.vocabulary))
        self._earlier: HeadFolder | None = None
        if (out / WEIGHTS).exists():
            with about_model(str(out), out):
                self._earlier = HeadFolder(out, files.checkpoint)
            self.settings = self._earlier.settings
        with fields_of(out / HISTORY):
            self.curve = [Point(**point) for point in read_json(out / HISTORY, optional=True).get("curve", [])]
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise MinispecError(f"can't make the folder {out}: {error.strerror}") from None
        write_whole(out / CONFIG, json.dumps(self.settings, indent=2).encode())
        self.stop = Event()  # once it is set, `run` saves the head and ends

    def run(
        self, target: Transformer, source: Source, held_out: Source, minutes: float, threads: int
    ) -> Iterator[Point]:
        """Save the head now and then, and say how good it is."""
        before = self.curve[-1] if self.curve else Point(0, 0, 0, [], [])
        schedule = Schedule(minutes, RATE / target.config.hidden * (0.5 if self._earlier else 1), self.stop)
        rng = np.random.default_rng(before.written)
        weights, usage = self._starting_point(target, rng)
        token_ids = commonest(usage, self.settings["draft_vocab_size"])
        learners = [Learner(self.settings, target, weights, token_ids) for _ in range(threads)]
        self._save(learners[0])
        layers = learners[0].head.target_layers
        tests, _ = write(target, layers, held_out, HELD_OUT, np.random.default_rng(2**40), self.stop.is_set)

        last_point = 0.0
        with ThreadPoolExecutor(threads) as pool:
            workers = Workers(target, source, learners, Muon(weights), usage, schedule, pool, rng)
            while not self.stop.is_set() and (schedule.progress() < 1 or not workers.texts):
                workers.write_and_learn()
                if schedule.progress() >= min(1, last_point + 1 / POINTS):
                    last_point = schedule.progress()
                    spent = round(before.minutes + schedule.minutes_spent(), 2)
                    written, trained = before.written + workers.written, before.trained + workers.trained
                    self.curve.append(Point(spent, written, trained, *learners[0].measure(tests)))
                    self._save(learners[0])
                    yield self.curve[-1]
        self._save(learners[0])

    def _starting_point(
        self, target: Transformer, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The weights, and how much each token has been used. A token with a low id is a common one."""
        usage = 1e3 / (100 + np.arange(target.output.outputs))
        if self._earlier is None:
            weights = first_weights(self.settings, target, rng)
        else:
            weights = {name: self._earlier.tensor(name) for name in head_shapes(self.settings)}
            usage[self._earlier.token_ids] += 10
        return {name: target.ops.vector(values) for name, values in weights.items()}, usage

    def _save(self, learner: Learner) -> None:
        head, vocabulary = learner.head, self._files.config.vocabulary
        arrays = {name: weight.value for name, weight in learner.weights.items()}
        arrays["lm_head.weight"] = head.output.weight
        tensors = {name: on_host(array).astype(ml_dtypes.bfloat16, order="C") for name, array in arrays.items()}
        # Without this copy of the target's, the loader of `speculators` may leave the embedding empty.
        tensors["embed_tokens.weight"] = np.array(self._files.checkpoint.tensor(EMBEDDING))
        if len(head.token_ids) < vocabulary:
            tensors["d2t"] = (head.token_ids - np.arange(len(head.token_ids))).astype(np.int64)
            tensors["t2d"] = np.isin(np.arange(vocabulary), head.token_ids)
        write_whole(self._out / WEIGHTS, save(tensors, {"format": "pt"}))
        write_whole(self._out / HISTORY, json.dumps({"curve": [asdict(point) for point in self.curve]}).encode())
