"""The planner's decisions, on scripted models that charge their costs to a make-believe clock."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from minispec.auto.costs import MOST_ROWS, Costs, calibrate
from minispec.auto.loop import coupled
from minispec.auto.planner import Planner, Request
from minispec.auto.window import LARGEST
from minispec.model.cache import shared_prefix
from minispec.sampling import Sampling
from tests.support import random_model

VOCABULARY = 5000
MEMORY_BOUND = Costs(1.0, np.maximum(1, np.arange(1, MOST_ROWS + 1) / 6), np.zeros(MOST_ROWS), 0.05, 0.01, 0.7)


class World:
    """The true text is a walk in which each token fixes the next, so a draft needs no more than the last."""

    def __init__(self, monkeypatch, costs=MEMORY_BOUND, alpha=0.8, period=VOCABULARY):
        self.now, self.costs, self.alpha, self.period = 0.0, costs, alpha, period
        self.rows, self.draft_lengths = [], []
        for module in ("loop", "planner"):
            monkeypatch.setattr(f"minispec.auto.{module}.perf_counter", lambda: self.now)

    def logits(self, tokens, wrong=False):
        logits = np.zeros((len(tokens), VOCABULARY), np.float32)
        logits[range(len(tokens)), (np.array(tokens) + 1 + 7 * wrong) % self.period] = 20
        return logits

    def run(self, prompt_length=40, limit=96, answer=None, believed=None):
        """Plain decoding's time over auto's: after the first token, and for the whole request."""
        prompt, answer = [i % self.period for i in range(prompt_length)], answer or limit
        planner = Planner(believed or self.costs, Draft(self), Request(Sampling(), 0, set(), len(prompt)))
        made = 0
        for round_ in coupled(Target(self), planner, prompt, Sampling(), 0, len(prompt) + limit):
            if (made := made + len(round_.tokens)) >= answer:
                break
        first = prompt_length * self.costs.rows[-1] / MOST_ROWS
        return (answer - 1) / self.now, (first + answer - 1) / (first + self.now)


class Target:
    context = 10_000

    def __init__(self, world):
        self.world, self.prompted = world, False

    def score(self, text):
        self.world.now += self.prompted
        self.prompted = True
        return self.world.logits(text[-1:])

    def read(self, tokens, n, visible):
        self.world.now += self.world.costs.rows[n - 1]
        self.world.rows.append(n)
        return self.world.logits(tokens)

    def keep(self, start, slots):
        pass


class Draft:
    """Always sure of itself, and right for a share α of the tokens."""

    context = 10_000

    def __init__(self, world):
        self.world, self.tokens = world, []
        self.wrong = np.random.default_rng(0).random(VOCABULARY) >= world.alpha

    def score(self, text):
        costs, unread = self.world.costs, len(text) - shared_prefix(self.tokens, text)
        self.world.now += max(costs.draft_step, costs.draft_read * unread)
        self.world.draft_lengths.append(len(text))
        self.tokens = list(text)
        return self.world.logits(text[-1:], self.wrong[text[-1]])


def test_a_good_draft_pays_and_a_better_one_is_followed_further(monkeypatch):
    speeds, rows = [], []
    for alpha in (0.6, 0.95):
        world = World(monkeypatch, alpha=alpha)
        speeds.append(world.run()[0])
        rows.append(np.mean(world.rows))
    assert 1.5 < speeds[0] < 3 < speeds[1]
    assert rows[0] < rows[1]


@pytest.mark.parametrize("prompt_length", [10, 200, 4000])
@pytest.mark.parametrize(
    ("costs", "alpha"),
    [
        (replace(MEMORY_BOUND, agreement=0.0), 0.0),
        (MEMORY_BOUND, 0.0),
        (replace(MEMORY_BOUND, draft_step=1.3, draft_read=0.3), 0.9),
        (replace(MEMORY_BOUND, rows=np.arange(1.0, MOST_ROWS + 1)), 0.9),
    ],
    ids=["useless", "useless though it passed calibration", "dearer than its target", "compute-bound"],
)
def test_a_draft_that_cant_pay_costs_at_most_five_per_cent(monkeypatch, costs, alpha, prompt_length):
    assert World(monkeypatch, costs, alpha).run(prompt_length)[0] >= 0.95


def test_rows_that_turn_out_dearer_than_calibrated_dont_make_it_much_slower(monkeypatch):
    world = World(monkeypatch, replace(MEMORY_BOUND, rows=np.arange(1.0, MOST_ROWS + 1)), alpha=0.6)
    assert world.run(believed=MEMORY_BOUND)[0] >= 0.9


@pytest.mark.parametrize("alpha", [0.0, 0.7])
@pytest.mark.parametrize("answer", [2, 3, 6, 20])
@pytest.mark.parametrize("prompt_length", [10, 40, 300, 4000])
def test_a_short_answer_takes_at_most_a_tenth_longer(monkeypatch, prompt_length, answer, alpha):
    assert World(monkeypatch, alpha=alpha).run(prompt_length, limit=256, answer=answer)[1] >= 1 / 1.1


def test_lookup_carries_a_repetitive_text_without_a_draft(monkeypatch):
    world = World(monkeypatch, replace(MEMORY_BOUND, agreement=0.0), period=25)
    assert world.run()[0] > 3
    assert world.draft_lengths == []


def test_the_draft_reads_part_of_a_long_prompt_and_more_once_that_is_earned(monkeypatch):
    world = World(monkeypatch)
    assert world.run(4000, limit=96)[0] > 2
    short = world.draft_lengths[0]
    world = World(monkeypatch)
    world.run(4000, limit=900)
    assert short < 400 < max(world.draft_lengths) < LARGEST + 900


def test_no_guess_goes_past_the_limit(monkeypatch):
    world = World(monkeypatch, alpha=1.0, period=25)
    world.run(limit=4)
    assert world.rows == [3]


def test_calibration_tells_a_draft_that_agrees_from_one_that_doesnt(tiny):
    shape = {"vocabulary": tiny.vocabulary}
    trained, useless = (
        calibrate(tiny.target, draft, tiny.tokenizer) for draft in (tiny.int8_draft, random_model(tiny.ops, **shape))
    )
    assert useless.agreement < 0.1 < 0.3 < trained.agreement
    assert trained.rows[0] == 1
    assert (np.diff(trained.rows) >= 0).all()


def stall(monkeypatch, model, method, steps, calls_before=0):
    """Make one call of a scripted model's method take this many steps longer."""
    call, calls = getattr(model, method), count()

    def stalled(self, *args):
        self.world.now += steps * (next(calls) == calls_before)
        return call(self, *args)

    monkeypatch.setattr(model, method, stalled)


def test_one_slow_pass_is_soon_forgotten(monkeypatch):
    calm, world = World(monkeypatch).run()[0], World(monkeypatch)
    stall(monkeypatch, Target, "read", steps=2, calls_before=5)
    assert 95 / world.run()[0] < 95 / calm + 2 + 3


@pytest.mark.parametrize("prompt_length", [800, 4000])
@pytest.mark.parametrize(("model", "method"), [(Target, "read"), (Draft, "score")], ids=["target", "draft"])
def test_a_stall_in_the_first_round_doesnt_end_the_guessing(monkeypatch, model, method, prompt_length):
    calm, world = World(monkeypatch).run(prompt_length)[0], World(monkeypatch)
    stall(monkeypatch, model, method, steps=4)
    assert world.run(prompt_length)[0] > 0.7 * calm > 1.5


@pytest.mark.parametrize("shortest", [800, 3000])
def test_an_early_miss_doesnt_end_the_guessing(monkeypatch, shortest):
    assert min(World(monkeypatch, alpha=0.7).run(shortest + 7 * i)[0] for i in range(30)) > 1.2


@pytest.mark.parametrize("slower", [1.3, 1.6, 2, 4])
def test_a_machine_that_has_slowed_since_calibration_gains_about_as_much(monkeypatch, slower):
    calm = World(monkeypatch).run(4000)[0]
    assert World(monkeypatch).run(4000, believed=replace(MEMORY_BOUND, step_seconds=1 / slower))[0] > 0.85 * calm
