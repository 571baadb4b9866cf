"""The real loop and planner, with scripted models that charge their costs to a simulated clock."""

from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from minispec.auto.loop import coupled
from minispec.auto.planner import Planner, Request
from minispec.auto.timings import Timings
from minispec.model.cache import shared_prefix
from minispec.sampling import Sampling

VOCABULARY = 6000


def roofline(step, free_rows):
    """A pass's seconds, on a machine where so many rows ride on one reading of the weights."""
    return lambda rows: step * max(1, rows / free_rows)


MEMORY_BOUND = {"target": roofline(1, 10), "draft": roofline(0.05, 5), "self": roofline(0.33, 8)}


@dataclass
class Script:
    """The true text, and the best scores of each draft for each token of it."""

    text: list[int]
    prompt_length: int
    scores: dict[str, dict[int, dict[int, float]]]


def script(prompt_length=40, answer=96, period=VOCABULARY, seed=0, **right):
    """Each draft is right with the given probability, or function of the position, and is always sure of itself."""
    rng, text = np.random.default_rng(seed), [i % period for i in range(prompt_length + answer)]

    def guess(alpha, at):
        hit = rng.random() < (alpha(at - prompt_length) if callable(alpha) else alpha)
        return {text[at] if hit else VOCABULARY - 1: 20.0}

    positions = range(prompt_length, len(text))
    return Script(text, prompt_length, {name: {at: guess(a, at) for at in positions} for name, a in right.items()})


@dataclass
class Machine:
    seconds: dict = field(default_factory=MEMORY_BOUND.copy)  # by model, a function of the rows
    sizes: dict = field(default_factory=lambda: {"draft": 0.04, "self": 0.33})
    slowdown: object = lambda model, number: 1  # of the model's pass with this number

    def __post_init__(self):
        self.timings, self.now, self.passes = Timings(self.sizes), 0.0, []

    def charge(self, model, rows):
        self.now += self.seconds[model](rows) * self.slowdown(model, len(self.rows_of(model)))
        self.passes.append((model, rows))

    def rows_of(self, model):
        return [rows for name, rows in self.passes if name == model]

    def speedup(self, script, stop_after=None):
        """Plain decoding's time over auto's, after the first token."""
        prompt, self.passes, self.rounds = script.text[: script.prompt_length], [], []
        target = Scripted(self, script, "target", prompt[:-1])
        draft = Scripted(self, script, "draft", []) if "draft" in script.scores else None
        self_draft = Scripted(self, script, "self", []) if "self" in script.scores else None
        self.planner = planner = Planner(self.timings, draft, Request(Sampling(), 0, set()), self_draft)
        with (
            patch("minispec.auto.loop.perf_counter", lambda: self.now),
            patch("minispec.auto.planner.perf_counter", lambda: self.now),
        ):
            rounds = coupled(target, planner, prompt, Sampling(), 0, len(script.text))
            self.text = prompt + next(rounds).tokens
            start = self.now
            while len(self.text) < (len(prompt) + stop_after if stop_after else len(script.text)):
                if self_draft:
                    self_draft.tokens = list(target.tokens)
                self.rounds.append(next(rounds))
                self.text += self.rounds[-1].tokens
        assert self.text == script.text[: len(self.text)]
        return (len(self.text) - len(prompt) - 1) * self.seconds["target"](1) / (self.now - start)


class Scripted:
    """What it gives for a position doesn't depend on the guesses before it."""

    context = 100_000

    def __init__(self, machine, script, name, tokens):
        self.machine, self.script, self.name, self.tokens = machine, script, name, tokens

    def score(self, text):
        self.machine.charge(self.name, max(1, len(text) - shared_prefix(self.tokens, text)))
        self.tokens, skipped = list(text), 0
        if self.name == "draft":  # it may have been shown only a part of the text
            start, end = self.machine.planner._window._skipped
            skipped = end - start
        return self.logits([skipped + len(text)])

    def read(self, tokens, n, visible=None):
        self.machine.charge(self.name, n)
        positions = len(self.tokens) + (np.ones(1, int) if visible is None else visible.sum(axis=1))
        self.tokens = self.tokens + tokens
        return self.logits(positions)

    def keep(self, start, slots):
        self.tokens[start:] = [self.tokens[slot] for slot in slots]

    def logits(self, positions):
        logits = np.full((len(positions), VOCABULARY), -30, np.float32)
        for row, at in zip(logits, positions, strict=True):
            best = {self.script.text[at]: 20} if self.name == "target" else self.script.scores[self.name][at]
            row[list(best)] = list(best.values())
        return logits
