"""Run the real `auto` against plain decoding on a simulated GPU. It tests the planner, and predicts no card's speed.

The KV caches' bookkeeping, the loops and the planner are the package's own. Only the models are
scripted, and each of their passes moves a simulated clock. The planner's Python is free, and there is no self-draft.
"""

import argparse
import json
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, cast
from unittest.mock import patch

import numpy as np

from minispec.auto.planner import Request
from minispec.auto.setup import Auto, Drafts
from minispec.auto.timings import Timings
from minispec.decode import plain
from minispec.model.cache import Reader
from minispec.model.transformer import Transformer
from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.backend import Forward, Ops
from minispec.ops.cuda.graphs import graph_shape
from minispec.sampling import Sampling


class Card(NamedTuple):
    """The seconds of a pass of one row."""

    target: float
    draft: float
    row: float = 0.0  # in steps: what each further row of a graph adds


CARDS = {"slow": Card(11e-3, 0.9e-3), "medium": Card(4.2e-3, 0.55e-3), "fast": Card(1.7e-3, 0.55e-3)}

# Estimates. None was measured on a card.
LISTING = 3e-3  # seconds of Python to list a pass's launches, which a pass too long for a graph pays every time
CAPTURE = LISTING + 2e-3  # seconds to make a graph
WAIT = 1e-4  # seconds to launch a small kernel on the logits, and fetch its result
TILE = 0.45  # in steps: what each further 8 rows add to a pass
DEAR_ROW = 0.15 / 7  # 8 rows then cost 1.15 steps, the most that docs/gpu.md allows a card

ALPHA = 0.75
PROMPT, TOKENS = 128, 96
DRAFT_SIZE = 0.04  # the int8 135M draft's bytes over the 1.7B target's, which is all that the planner is told
VOCABULARY = 512  # the true text counts 0, 1, 2, …, so lookup never helps; wrong guesses are from the upper half
RIVALS = 7  # of the draft's favourite
REQUESTS = 20  # each is a new engine's first, with the draft's misses in other places


@dataclass
class Clock:
    now: float = 0.0
    captures: list[float] = field(default_factory=list)  # when each began


class DeviceLogits(np.ndarray):
    clock: Clock

    def __array_finalize__(self, source: Any) -> None:
        self.clock = getattr(source, "clock", Clock())

    def argmax(self, *args: Any, **kwargs: Any) -> Any:
        self.clock.now += WAIT
        return np.asarray(self).argmax(*args, **kwargs)


class SimulatedOps(Ops):
    """It captures graphs when `CudaOps.compile` does."""

    tuned = True

    def __init__(self, clock: Clock, step: float, row: float) -> None:
        super().__init__()
        self.xp, self._clock, self._step, self._row = ModuleType("simulated"), clock, step, row
        self._graphs: set[tuple[int, int]] = set()

    def compile(self, forward: Forward) -> Forward:
        clock, graphs = self._clock, self._graphs

        def run(rows: Rows, cache: list[KV], n: int) -> Array:
            count = len(rows.tokens)
            shape = graph_shape(count, n)
            if shape is None:
                clock.now += LISTING
            elif shape not in graphs:
                graphs.add(shape)
                clock.captures.append(clock.now)
                clock.now += CAPTURE
            clock.now += self._step * (1 + self._row * ((count - 1) % 8) + TILE * ((count - 1) // 8))
            if rows.slots[0] == 0:  # a prefill's logits are checked for NaN
                clock.now += WAIT
            logits = forward(rows, cache, n).view(DeviceLogits)
            logits.clock = clock
            return logits

        return run

    def move(self, cache: list[KV], sources: list[int], start: int) -> None:
        self._clock.now += WAIT  # an upload and a launch

    def top(self, scores: Array, count: int) -> list[dict[int, float]]:
        self._clock.now += WAIT
        return Ops().top(np.asarray(scores), count)


class ScriptedModel:
    """In place of a `Transformer`. Row x of `logits` is what it gives after token x."""

    config = SimpleNamespace(context=4096, frequencies=np.zeros(1))
    output = SimpleNamespace(outputs=VOCABULARY)
    layers = ()
    rows = Transformer.rows

    def __init__(self, ops: Ops, logits: np.ndarray) -> None:
        self.ops, self._logits = ops, logits

    def forward(self, rows: Rows, cache: list[KV], n: int) -> Array:
        return self._logits[rows.tokens[-n:]]


def draft_logits(seed: int, overconfident: bool) -> np.ndarray:
    """The favourite is right with a probability that varies from 1/3 to 1, and is ALPHA on average.

    Each rival takes half of the probability that is left. The logits say just that, unless the draft is
    `overconfident`: then it is always sure of its favourite, and the planner has nothing to go by.
    """
    rng, mean = np.random.default_rng(seed), (3 * ALPHA - 1) / 2
    favourite = (1 + 2 * rng.beta(1, 1 / mean - 1, (VOCABULARY, 1))) / 3
    q = np.hstack([favourite, (1 - favourite) / 2 ** np.arange(1, RIVALS + 1)])  # [VOCABULARY, 1 + RIVALS]
    right = (q.cumsum(axis=1) < rng.random((VOCABULARY, 1))).sum(axis=1, keepdims=True)  # the true token's rank
    after, ranks = np.arange(VOCABULARY)[:, None], np.arange(1 + RIVALS)
    wrong = rng.integers(VOCABULARY // 2, VOCABULARY - RIVALS, (VOCABULARY, 1)) + ranks
    tokens = np.where(ranks == right, (after + 1) % VOCABULARY, wrong)
    logits = np.full((VOCABULARY, VOCABULARY), -30, np.float32)
    logits[after, tokens] = np.where(ranks == 0, 0, -30) if overconfident else np.log(q + 1e-12)
    return logits


class Times(NamedTuple):
    prefill: float  # until the first token, with all that is prepared beforehand
    decode: float  # from then on
    late_captures: int  # after the first token


def request(card: Card, drafter: str, seed: int = 0, overconfident: bool = False) -> Times:
    clock, truth = Clock(), np.eye(VOCABULARY, k=1, dtype=np.float32)
    target = ScriptedModel(SimulatedOps(clock, card.target, card.row), truth)
    draft = ScriptedModel(SimulatedOps(clock, card.draft, card.row), draft_logits(seed, overconfident))
    reader, drafts = Reader(cast(Any, target)), Drafts(lambda: Reader(cast(Any, draft)), lambda: None)
    auto = Auto({})
    auto.timings = Timings({"draft": DRAFT_SIZE})
    text, end = list(range(PROMPT)), PROMPT + TOKENS
    with (
        patch("minispec.auto.loop.perf_counter", lambda: clock.now),
        patch("minispec.auto.planner.perf_counter", lambda: clock.now),
    ):
        reader.reserve(end)
        rounds = plain(reader, list(text), Sampling(), seed)
        if drafter == "auto":
            rounds = auto.rounds(reader, drafts, list(text), Request(Sampling(), seed, set(), ops=target.ops), end)
        text += next(rounds).tokens
        prefill = clock.now
        while len(text) < end:
            text += next(rounds).tokens
    assert text == list(range(end))
    return Times(prefill, clock.now - prefill, sum(began >= prefill for began in clock.captures))


def speedups(card: Card, overconfident: bool = False) -> tuple[float, float]:
    """Of decoding, as everywhere in minispec; and of the whole request, with the captures before its first token."""
    baseline = request(card, "none")
    prefill, decode, _ = np.mean([request(card, "auto", seed, overconfident) for seed in range(REQUESTS)], axis=0)
    # Plain decoding's own capture is left out, or it would flatter auto.
    plain_decode = baseline.decode - CAPTURE * baseline.late_captures
    return float(plain_decode / decode), float((baseline.prefill + baseline.decode) / (prefill + decode))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only each card's speed-up of decoding")
    parser.add_argument("--overconfident", action="store_true", help="a draft that is as often right, but always sure")
    parser.add_argument("--dear-rows", action="store_true", help="8 rows cost 1.15 steps, and not one")
    flags = parser.parse_args()
    row = DEAR_ROW if flags.dear_rows else 0.0
    found = {name: speedups(card._replace(row=row), flags.overconfident) for name, card in CARDS.items()}
    if flags.json:
        print(json.dumps({name: round(decode, 3) for name, (decode, _) in found.items()}))
        return
    print(f"A simulation: auto over plain decoding, for {TOKENS} tokens at α = {ALPHA}")
    for name, (decode, whole) in found.items():
        steps = f"steps of {CARDS[name].target * 1e3:g} and {CARDS[name].draft * 1e3:g} ms"
        print(f"{name} card, {steps}: {decode:.2f}× in decoding, {whole:.2f}× over an engine's whole first request")


if __name__ == "__main__":
    main()
