import numpy as np
import pytest
from hypothesis import given

from minispec.block import verify_block
from minispec.verify import verify
from tests.laws import EXACTLY, LARGEST_U, Fixed, mean_accepted, rounds


def test_it_keeps_eleven_ninths_where_the_token_rule_keeps_ten():
    p, q = np.tile([1 / 3, 2 / 3], (3, 1)), np.tile([2 / 3, 1 / 3], (2, 1))
    assert mean_accepted(verify_block, p, q) == pytest.approx(11 / 9, abs=EXACTLY)
    assert mean_accepted(verify, p, q) == pytest.approx(10 / 9, abs=EXACTLY)


@given(rounds())
def test_it_never_keeps_fewer_on_average_than_the_token_rule(round_):
    assert mean_accepted(verify_block, *round_) >= mean_accepted(verify, *round_) - EXACTLY


def test_a_later_guess_redeems_one_that_the_draft_overrated():
    p, q = np.tile([0.25, 0.75], (3, 1)), np.array([[0.5, 0.5], [0.75, 0.25]])
    assert verify_block(p, q, [0, 1], Fixed(LARGEST_U)) == [0, 1, 1]
    assert verify(p, q, [0, 1], Fixed(LARGEST_U)) == [1]
