import pytest

from minispec.engine.timing import RoundCosts
from minispec.lab.diagnosis import is_small, why_slow


def why(alpha, r, v, k=5, drafter="model", backend="cpu", small_target=False):
    return why_slow(alpha, k, RoundCosts(r, v), drafter=drafter, backend=backend, small_target=small_target)


@pytest.mark.parametrize("alpha, r, v, cause", [(0.1, 0.1, 1.1, "α"), (0.8, 0.9, 1.1, "r"), (0.8, 0.1, 4, "v")])
def test_the_cause_is_the_figure_that_is_bad(alpha, r, v, cause):
    assert f"The main cause is {cause}:" in why(alpha, r, v)


def test_no_advice_names_what_is_in_use_already():
    assert "--backend auto" in why(0.8, 0.1, 4, backend="numpy")
    assert "--backend" not in why(0.8, 0.1, 4, backend="cpu")
    assert "-k" not in why(0.8, 0.1, 2, k=1) and "Try --drafter auto" in why(0.8, 0.1, 2, k=1)
    assert "lookup" not in why(0.8, 0.9, 1.1, drafter="lookup")
    assert "--draft " not in why(0.8, 0.9, 1.1, drafter="self") + why(0.1, 0.1, 1.1, drafter="lookup")


def test_a_smaller_k_is_advised_only_if_it_should_gain():
    assert "Try -k 1, which should give about 1.2×" in why(0.5, 0.15, 1.5)
    assert "-k" not in why(0.05, 0.15, 1.5)


def test_rounds_that_pay_arent_blamed():
    assert "reading of the prompt" in why(0.8, 0.1, 1.1) and "main cause" not in why(0.8, 0.1, 1.1)


def test_the_tiny_pair_gets_its_figures_its_gain_in_tokens_and_a_step_that_needs_no_download(pair):
    said = why(0.5, 0.4, 1.6, k=2, small_target=is_small(pair))
    assert all(part in said for part in ("1.8 tokens", "2.4 plain steps", "v = 1.60", "r = 0.40", "docs/explore.html"))
    assert "--" not in said


@pytest.mark.parametrize("drafter, cause", [("lookup", "No guess was made"), ("auto", "pay for trying")])
def test_a_method_with_no_figures_still_gets_a_cause(drafter, cause):
    assert cause in why_slow(None, 5, None, drafter=drafter, backend="cpu", small_target=False)
