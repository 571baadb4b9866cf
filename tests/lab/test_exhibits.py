"""The report's sums and sentences, on results made up so that the right answer is known."""

import math

import pytest

from minispec.lab.measure.speedups import tallies
from minispec.lab.report.acceptance import show_acceptance
from minispec.lab.report.charts import LONGEST_LABEL, chart_style, label
from minispec.lab.report.latency import gaps
from minispec.lab.report.speed import CAUSES, point, show_speed

R, V = 0.1, 1.2


def run(method, seconds, decided, delivered=None):
    """After a slow first token, rounds whose guesses all stay."""
    accepted = sum(decided) - len(decided)
    rounds = {"seconds": [9, *seconds], "decided": [1, *decided], "delivered": [1, *(delivered or decided)]}
    return {"method": method, "accepted": accepted, "examined": accepted, **rounds}


def trial(*runs):
    plain = run("plain", [1] * 12, [1] * 12)
    return {"target_seconds": [1, V, V], "draft_seconds": {"draft as stored": R}, "runs": [plain, *runs]}


def speed(k2):
    k1 = run("K = 1", [V + R] * 6, [2] * 6)
    return show_speed({"trials": [trial(k1, k2)], "settings": {"ks": [1, 2]}})


def test_runs_that_cost_what_the_formula_says_match_it_and_the_best_k_is_named():
    exhibit = speed(run("K = 2", [V + 2 * R] * 4, [3] * 4))
    assert exhibit.finding.startswith(f"The best K is 2: 2.1 tokens a second, {3 / 1.4:.2f}×")
    assert f"the lab's formula predicts {3 / 1.2:.2f}×" in exhibit.finding
    assert "within 15% of the measured speed-up at every K" in exhibit.details[0]


@pytest.mark.parametrize(
    "cause, k2",
    [
        ("round cost", run("K = 2", [2] * 4, [3] * 4)),
        ("round cost", run("K = 2", [1] * 4, [3] * 4)),
        ("first round", run("K = 2", [4, 1.4, 1.4, 1.4], [3] * 4)),
        ("last round", run("K = 2", [1.4] * 2, [3, 3], delivered=[3, 1])),
        ("uneven α", run("K = 2", [1.4] * 4, [3, 1, 3, 1])),
    ],
)
def test_a_miss_of_the_formula_is_blamed_on_its_cause(cause, k2):
    verdict, blame, *_ = speed(k2).details
    assert "misses by more than 15% at 1 of the 2" in verdict
    assert blame.startswith("At K = 2 ") and CAUSES[cause] in blame


def test_the_causes_account_for_the_whole_of_a_miss():
    tally = tallies([trial(run("K = 2", [3, 1.7, 1.1], [1, 3, 3], delivered=[1, 3, 2]))])["K = 2"]
    found = point(2, tally, 0.6, R, V)
    assert found.corrected * math.prod(found.factors.values()) == pytest.approx(6 / 5.8)


def test_a_trial_whose_text_ended_at_once_doesnt_count_towards_speed():
    tally = tallies([trial(run("K = 1", [], [])), trial(run("K = 1", [1], [2]))])["K = 1"]
    assert (tally.speedup, tally.spread) == (2, [2])


def test_a_rounds_tokens_arrive_together():
    assert gaps([run("K = 2", [0.5, 0.25], [3, 3], delivered=[3, 2])]) == [500, 0, 0, 250, 0]


def test_a_cell_with_no_examined_guess_is_empty_and_not_zero():
    common = {"prompt": "", "temperature": 0.0, "tokens": []}
    samples = [
        common | {"task": "poem", "accepted": [0, 0], "examined": [4, 0]},
        common | {"task": "code", "accepted": [3, 3], "examined": [4, 3]},
        common | {"task": "mute", "accepted": [0, 0], "examined": [0, 0]},
    ]
    exhibit = show_acceptance({"samples": samples, "settings": {"k": 2, "temperature": 0.0}})
    assert [text.get_text() for text in exhibit.chart.axes[0].texts[:4]] == ["0.00", "n=4", "–", "n=0"]
    assert "from 0.00 on “poem” to 0.86 on “code”" in exhibit.finding


def test_a_label_is_one_short_line_of_characters_that_can_be_drawn():
    with chart_style():
        assert label("_a\n$b$\U00013000") == "_a\\n$b$\\U00013000"
        assert label("x" * 99) == "x" * LONGEST_LABEL + "…"
