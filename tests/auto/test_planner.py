"""What the planner achieves on a simulated machine, against plain decoding and against the best fixed K."""

import numpy as np
import pytest

from minispec.auto.window import LARGEST
from minispec.theory import speedup
from tests.auto.simulated import MEMORY_BOUND, Machine, roofline, script


def machine_with(**seconds):
    return Machine(MEMORY_BOUND | seconds)


def mean_speedup(seconds, seeds=4, **right):
    return np.mean([Machine(seconds).speedup(script(answer=200, seed=seed, **right)) for seed in range(seeds)])


@pytest.mark.parametrize("free_rows", [3, 6, 12])
@pytest.mark.parametrize(("model", "alpha"), [("draft", 0.6), ("draft", 0.9), ("self", 0.94)])
def test_knowing_nothing_it_comes_near_the_best_fixed_k_for_the_machine(model, alpha, free_rows):
    seconds = MEMORY_BOUND | {"target": roofline(1, free_rows)}
    best = max(speedup(alpha, k, seconds[model](1), seconds["target"](k + 1)) for k in range(1, 16))
    assert mean_speedup(seconds, **{model: alpha}) > 0.85 * best


def test_two_levels_beat_either_alone_where_rows_are_cheap():
    seconds = MEMORY_BOUND | {"target": roofline(1, 16), "self": roofline(0.25, 8), "draft": roofline(0.03, 5)}
    right = {"draft": 0.6, "self": 0.96}
    alone = max(mean_speedup(seconds, **{model: alpha}) for model, alpha in right.items())
    assert mean_speedup(seconds, **right) > 1.05 * alone


def test_the_self_draft_is_left_out_where_the_small_draft_does_better_alone():
    machine = machine_with(target=roofline(1, 6))
    machine.speedup(script(answer=200, draft=0.97, self=0.94))
    assert len(machine.rows_of("self")) < 0.2 * len(machine.rows_of("target"))


@pytest.mark.parametrize("prompt_length", [10, 200, 4000])
@pytest.mark.parametrize(
    ("seconds", "alpha"),
    [({}, 0.0), ({"draft": lambda rows: 1.3 + 0.01 * rows}, 0.9), ({"target": roofline(1, 1)}, 0.9)],
    ids=["useless", "dearer than it looks", "compute-bound"],
)
def test_a_draft_that_cant_pay_costs_little(seconds, alpha, prompt_length):
    machine = machine_with(**seconds)
    assert min(machine.speedup(script(prompt_length, 256, draft=alpha)) for _ in range(2)) >= 0.93


def test_lookup_carries_a_repetitive_text_without_a_draft():
    assert Machine().speedup(script(period=25)) > 5


def test_the_draft_reads_more_of_a_long_prompt_for_a_longer_answer():
    read = []
    for answer in (96, 900):
        machine = Machine()
        assert machine.speedup(script(4000, answer, draft=0.8), stop_after=96) > 1.8
        read.append(max(machine.rows_of("draft")))
    assert read[0] < 400 < read[1] <= LARGEST


def test_after_a_bad_stretch_it_drafts_again():
    machine = Machine()
    machine.speedup(script(answer=500, draft=lambda position: 0.9 * (position > 200)))
    assert np.mean([len(round_.tokens) for round_ in machine.rounds[-20:]]) > 3


@pytest.mark.parametrize("number", [0, 1, 2, 3, 8])
@pytest.mark.parametrize("model", ["target", "draft", "self"])
def test_a_stall_costs_little_more_than_its_own_time(model, number):
    text = script(answer=300, **{"self" if model == "self" else "draft": 0.9})
    stalled = Machine(slowdown=lambda name, i: 6 if (name, i) == (model, number) else 1)
    assert stalled.speedup(text) > 0.75 * Machine().speedup(text)


@pytest.mark.parametrize("slower", [0.3, 1.5, 4])
def test_a_machine_whose_load_changes_between_requests_gains_about_as_much(slower):
    machine, text = Machine(), script(answer=200, draft=0.8)
    calm = machine.speedup(text)
    machine.slowdown = lambda model, number: slower
    assert machine.speedup(text) * slower > 0.75 * calm
