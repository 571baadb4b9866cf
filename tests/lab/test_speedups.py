import pytest

from minispec.lab.measure.bench import figures
from minispec.lab.measure.speedups import compare, noise, prefill
from tests.lab.made_up import R, V, as_predicted, run, trial


def test_a_speed_up_is_a_geometric_mean_that_leaves_out_one_token_answers():
    ended = {
        "task": "code",
        "runs": [run("plain", [], [], prefill=1), run("auto", [], [], prefill=1.5)],
        "step_seconds": None,
    }
    trials = [trial(run("auto", [6], [12])), trial(run("auto", [3], [12]), plain_steps=[2]), ended]
    assert compare(trials, "auto").ratios == [2, 8]
    row = figures(trials, "auto")
    names = ("speedup", "speedup_min", "speedup_max", "tokens_per_round", "acceptance_rate", "worst_time_ratio")
    assert [row[name] for name in names] == pytest.approx([4, 2, 8, 12, 1, 1.5])


def test_r_and_v_are_counted_in_the_plain_steps_of_their_own_trial():
    found = compare([trial(as_predicted(2), plain_steps=[2])], "K = 2")
    assert (found.costs.r, found.costs.v) == pytest.approx((R / 2, V / 2))


def test_noise_is_how_plain_decoding_differs_on_one_prompt_and_not_between_prompts():
    assert noise([trial(plain_steps=[1, 1]), trial(plain_steps=[5, 5])]) == 1
    assert noise([trial(plain_steps=[1, 4]), trial(plain_steps=[5, 5])]) == pytest.approx(2)


def test_a_run_that_found_its_prompt_in_the_cache_says_nothing_of_the_prefill():
    trials = [trial(as_predicted(1, prefill=18), as_predicted(2, prefill=1, reused_tokens=30))]
    assert prefill(trials, "K = 1", "K = 2") == pytest.approx(18)
    assert prefill(trials, "K = 2") is None
