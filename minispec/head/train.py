"""Training a head: the target writes some texts, the head learns from them and from earlier ones, and so on."""

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event
from time import monotonic

import ml_dtypes
import numpy as np
from safetensors.numpy import save

from minispec.common.errors import MinispecError
from minispec.common.files import about_model, fields_of, read_json, refuse_foreign, write_whole
from minispec.head.folder import LAYER_IDS, HeadFolder, head_shapes, new_settings
from minispec.head.learner import Learner, Muon, first_weights
from minispec.head.texts import Source, Text, on_host, write
from minispec.model.checkpoint import EMBEDDING
from minispec.model.files import ModelFiles
from minispec.model.transformer import Transformer

FILES = CONFIG, WEIGHTS, HISTORY, CURVE = "config.json", "model.safetensors", "training.json", "training.png"
DRAFT_VOCABULARY = 8192
RATE = 2.0  # over the hidden size. It holds for a third of the time, and then falls to 0
BATCH = 4  # texts that each worker learns from in a step
LEARNING_TIME = (
    0.9  # at least, for each second of writing, so a text that was dear to write is learnt from several times
)
TEXT_BYTES = 1_500_000_000  # of hidden states that are kept, after which the oldest go
CACHE_BYTES = 400_000_000  # for the KV caches of the texts that one worker writes at a time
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
        self, target: Transformer, source: Source, held_out: Source, minutes: float, workers: int
    ) -> Iterator[Point]:
        """Save the head now and then, and say how good it is. Each worker is a thread that takes whole texts."""
        before = self.curve[-1] if self.curve else Point(0, 0, 0, [], [])
        began, written, trained, rng = (
            monotonic(),
            before.written,
            before.trained,
            np.random.default_rng(before.written),
        )
        weights, usage = self._starting_point(target, rng)
        learners = [Learner(self.settings, target, weights, self._commonest(usage)) for _ in range(workers)]
        optimiser, layers, config = Muon(weights), tuple(self.settings[LAYER_IDS]), target.config
        count = int(
            np.clip(CACHE_BYTES // (8 * source.length * config.layers * config.kv_heads * config.head_dim), 4, 64)
        )
        texts: deque[Text] = deque(maxlen=max(workers * count, TEXT_BYTES // (6 * source.length * config.hidden)))

        def progress() -> float:
            return 1 if self.stop.is_set() else (monotonic() - began) / (60 * minutes)

        def batch(seed: np.random.Generator) -> tuple[list[Text], np.ndarray]:
            return write(
                target, layers, source, count, seed, lambda: self.stop.is_set() or (progress() > 1 and any(texts))
            )

        self._save(learners[0])
        tests, _ = write(target, layers, held_out, HELD_OUT, np.random.default_rng(2**40), self.stop.is_set)
        last_point, writing, rate = 0.0, 0.0, RATE / config.hidden * (0.5 if self._earlier else 1)
        with ThreadPoolExecutor(workers) as pool:
            while not self.stop.is_set() and (progress() < 1 or not texts):
                new: list[Text] = []
                if not texts or progress() < 1 - 2 * writing:  # or there would be no time to learn from them
                    writing = progress()
                    for more, used in pool.map(batch, rng.spawn(workers)):
                        new, usage = new + more, usage + used
                    writing, written = progress() - writing, written + len(new) * source.length
                    texts.extend(new)
                    for learner in learners:
                        learner.use_tokens(self._commonest(usage))

                until, first = progress() + LEARNING_TIME * writing, trained == before.trained
                while not self.stop.is_set() and ((first and new) or (progress() < 1 and (new or progress() < until))):
                    gradients: list[dict[str, np.ndarray]] = []
                    for _ in range(BATCH):
                        chosen = [new.pop() if new else texts[rng.integers(len(texts))] for _ in learners]
                        gradients += pool.map(Learner.practise, learners, chosen, rng.spawn(workers))
                    optimiser.step(gradients, rate * float(np.clip(1.5 * (1 - progress()), 0.01, 1)), pool.map)
                    trained += len(gradients) * source.length

                if tests and (progress() >= min(1, last_point + 1 / POINTS)):
                    last_point, spent = progress(), before.minutes + (monotonic() - began) / 60
                    self.curve.append(Point(round(spent, 2), written, trained, *learners[0].measure(tests)))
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

    def _commonest(self, usage: np.ndarray) -> np.ndarray:
        return np.sort(np.argsort(-usage)[: self.settings["draft_vocab_size"]])

    def _save(self, learner: Learner) -> None:
        head, vocabulary = learner.head, self._files.config.vocabulary
        arrays = {name: weight.value for name, weight in learner.weights.items()} | {
            "lm_head.weight": head.output.weight
        }
        tensors = {name: on_host(array).astype(ml_dtypes.bfloat16, order="C") for name, array in arrays.items()}
        # Without this copy of the target's, the loader of `speculators` may leave the embedding empty.
        tensors["embed_tokens.weight"] = np.array(self._files.checkpoint.tensor(EMBEDDING))
        if len(head.token_ids) < vocabulary:
            tensors["d2t"] = (head.token_ids - np.arange(len(head.token_ids))).astype(np.int64)
            tensors["t2d"] = np.isin(np.arange(vocabulary), head.token_ids)
        write_whole(self._out / WEIGHTS, save(tensors, {"format": "pt"}))
        write_whole(self._out / HISTORY, json.dumps({"curve": [asdict(point) for point in self.curve]}).encode())
