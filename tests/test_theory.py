import numpy as np
import pytest

from minispec.theory import speedup, tokens_per_round
from minispec.verify import verify
from tests.laws import mean_accepted


@pytest.mark.parametrize(
    "alpha, k, published",
    [(0.6, 2, 1.96), (0.7, 3, 2.53), (0.8, 2, 2.44), (0.8, 5, 3.69), (0.9, 2, 2.71), (0.9, 10, 6.86)],
)
def test_a_free_draft_gives_leviathans_table(alpha, k, published):
    assert round(speedup(alpha, k, r=0), 2) == published


def test_with_free_rows_it_is_the_labs_formula():
    assert speedup(0.7, 5, r=0.1) == pytest.approx((1 - 0.7**6) / ((1 - 0.7) * (1 + 5 * 0.1)))


def test_a_round_yields_from_one_token_to_k_plus_one():
    assert (tokens_per_round(0.0, 5), tokens_per_round(1.0, 5)) == (1, 6)


def test_even_a_perfect_free_draft_gains_nothing_when_every_row_costs_a_pass():
    assert speedup(1.0, 5, r=0, v=6) == 1


@pytest.mark.parametrize("k", [1, 2, 4])
def test_it_predicts_what_the_real_rule_yields(k):
    p, q = np.tile([0.8, 0.2], (k + 1, 1)), np.tile([0.5, 0.5], (k, 1))
    assert 1 + mean_accepted(verify, p, q) == pytest.approx(tokens_per_round(0.7, k))
