"""The work of training: the target writes some texts, the head learns from them and from earlier ones, and so on."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from threading import Event
from time import monotonic

import numpy as np

from minispec.head.learner import Learner, Muon
from minispec.head.texts import Source, Text, write
from minispec.model.transformer import Transformer

BATCH = 4  # texts that each worker learns from in a step
# Seconds of learning, at least, for each second of writing. So a text that was dear to write is used several times.
LEARNING_TIME = 0.9
TEXT_BYTES = 1_500_000_000  # of hidden states that are kept, after which the oldest go
CACHE_BYTES = 400_000_000  # for the KV caches of the texts that one worker writes at a time


class Schedule:
    """The clock of one run, and the learning rate by that clock."""

    def __init__(self, minutes: float, first_rate: float, stop: Event) -> None:
        self._minutes, self._first_rate, self._began = minutes, first_rate, monotonic()
        self.is_stopped = stop.is_set

    def minutes_spent(self) -> float:
        return (monotonic() - self._began) / 60

    def progress(self) -> float:
        """From 0 at the start to 1 at the end."""
        return 1 if self.is_stopped() else self.minutes_spent() / self._minutes

    def rate(self) -> float:
        """It holds for a third of the time, and then falls to nearly 0."""
        return self._first_rate * float(np.clip(1.5 * (1 - self.progress()), 0.01, 1))


class Workers:
    """One thread of `pool` for each learner. They share the weights, and each takes whole texts."""

    def __init__(
        self,
        target: Transformer,
        source: Source,
        learners: Sequence[Learner],
        optimiser: Muon,
        usage: np.ndarray,
        schedule: Schedule,
        pool: Executor,
        rng: np.random.Generator,
    ) -> None:
        self._target, self._source, self._learners, self._optimiser = target, source, learners, optimiser
        self._usage, self._schedule, self._pool, self._rng = usage, schedule, pool, rng
        config = target.config
        cache_bytes = 8 * source.length * config.layers * config.kv_heads * config.head_dim  # of one text
        text_bytes = 6 * source.length * config.hidden
        self._at_a_time = int(np.clip(CACHE_BYTES // cache_bytes, 4, 64))
        self.texts: deque[Text] = deque(maxlen=max(len(learners) * self._at_a_time, TEXT_BYTES // text_bytes))
        self.written = self.trained = 0  # tokens
        self._writing_time = 0.0  # of the last turn, as a share of the run

    def write_and_learn(self) -> None:
        """One turn of each. However short the run is, its first texts are written and learnt from."""
        schedule, is_first = self._schedule, not self.texts
        there_is_time_to_learn_more = schedule.progress() < 1 - 2 * self._writing_time
        new = self._write() if is_first or there_is_time_to_learn_more else []
        until = schedule.progress() + LEARNING_TIME * self._writing_time
        while new and not schedule.is_stopped() and (is_first or schedule.progress() < 1):
            self._step(new)
        while schedule.progress() < min(until, 1):
            self._step([])

    def _write(self) -> list[Text]:
        schedule, layers = self._schedule, self._learners[0].head.target_layers

        def is_too_late() -> bool:
            return schedule.is_stopped() or (schedule.progress() > 1 and len(self.texts) > 0)

        def write_some(rng: np.random.Generator) -> tuple[list[Text], np.ndarray]:
            return write(self._target, layers, self._source, self._at_a_time, rng, is_too_late)

        began, new = schedule.progress(), []
        for texts, usage in self._pool.map(write_some, self._rng.spawn(len(self._learners))):
            new += texts
            self._usage += usage
        self._writing_time = schedule.progress() - began
        self.written += len(new) * self._source.length
        self.texts.extend(new)
        for learner in self._learners:
            learner.use_tokens(commonest(self._usage, len(learner.head.token_ids)))
        return new

    def _step(self, new: list[Text]) -> None:
        """Update the weights once. Texts are taken out of `new` while it lasts, and then drawn from those kept."""
        gradients: list[dict[str, np.ndarray]] = []
        for _ in range(BATCH):
            chosen = [new.pop() if new else self.texts[self._rng.integers(len(self.texts))] for _ in self._learners]
            gradients += self._pool.map(Learner.practise, self._learners, chosen, self._rng.spawn(len(chosen)))
        self._optimiser.step(gradients, self._schedule.rate(), self._pool.map)
        self.trained += len(gradients) * self._source.length


def commonest(usage: np.ndarray, count: int) -> np.ndarray:
    """The ids of the tokens that are used most, in order."""
    return np.sort(np.argsort(-usage)[:count])
