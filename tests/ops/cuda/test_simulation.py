"""The planner on the simulated cards of scripts/simulate_gpu.py, and that simulation's own honesty."""

import json
import sys

import numpy as np
import pytest

from minispec.auto import setup
from minispec.auto.timings import Timings
from scripts import simulate_gpu
from scripts.simulate_gpu import ALPHA, CAPTURE, CARDS, TOKENS, WAIT, draft_logits, request, speedups

BOUNDS = {"slow": 2.3, "medium": 1.9, "fast": 1.2}


@pytest.mark.slow
@pytest.mark.parametrize("card", BOUNDS)
def test_auto_reaches_each_cards_bound(card):
    assert speedups(CARDS[card])[0] >= BOUNDS[card]


def test_an_engines_second_request_gains_too(monkeypatch):
    card, timings = CARDS["medium"], Timings({"draft": 0.04})
    monkeypatch.setattr(simulate_gpu, "Timings", lambda sizes: timings)
    request(card, "auto")
    assert request(card, "none").decode > 1.4 * request(card, "auto", seed=1).decode


def test_the_command_prints_a_gain_for_each_card(monkeypatch, capsys):
    monkeypatch.setattr(simulate_gpu, "REQUESTS", 3)
    monkeypatch.setattr(sys, "argv", ["simulate_gpu", "--json"])
    simulate_gpu.main()
    found = json.loads(capsys.readouterr().out)
    assert found["slow"] > found["medium"] > found["fast"] > 1


def test_a_plain_token_costs_a_step_and_a_wait_and_the_first_a_capture():
    card = CARDS["fast"]
    assert request(card, "none").decode == pytest.approx(CAPTURE + (TOKENS - 1) * (card.target + WAIT))


def test_auto_captures_before_its_first_token_and_would_be_charged_for_doing_so_later(monkeypatch):
    ahead = request(CARDS["fast"], "auto")
    monkeypatch.setattr(setup, "capture_passes", lambda *readers: None)
    late = request(CARDS["fast"], "auto")
    assert ahead.late_captures == 0 < late.late_captures
    assert ahead.prefill > late.prefill + late.late_captures * CAPTURE


def test_auto_learns_a_steps_cost_from_whole_passes_with_their_waits(monkeypatch):
    card, timings = CARDS["medium"], Timings({"draft": 0.04})
    monkeypatch.setattr(simulate_gpu, "Timings", lambda sizes: timings)
    request(card, "auto")
    for model, step in {"target": card.target, "draft": card.draft}.items():
        assert timings.passes(model)[0] * timings.unit_seconds == pytest.approx(step + WAIT, rel=0.05)


@pytest.mark.parametrize("overconfident", [False, True])
def test_the_scripted_drafts_favourite_is_right_as_often_as_is_claimed(overconfident):
    favourites = np.array([draft_logits(seed, overconfident).argmax(axis=1) for seed in range(20)])
    assert np.mean(favourites == 1 + np.arange(favourites.shape[1])) == pytest.approx(ALPHA, abs=0.015)
