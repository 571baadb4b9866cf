"""What must hold for any rule is tested here for both; `test_block.py` has what sets block verification apart."""

import numpy as np
import pytest
from hypothesis import given, settings

from minispec.audit import wrong
from minispec.block import verify_block
from minispec.sampling import Chance
from minispec.verify import residual, verify
from tests.laws import EXACTLY, LARGEST_U, Fixed, exact_error, mean_accepted, one_round, p_and_q, rounds, samples_fit

either_rule = pytest.mark.parametrize("rule", [verify, verify_block])
P = np.array([[0.5, 0.4, 0.1], [0.1, 0.1, 0.8], [0.7, 0.2, 0.1]])
Q = np.array([[0.1, 0.3, 0.6], [0.4, 0.3, 0.3]])


@either_rule
@given(rounds())
def test_a_round_has_exactly_the_targets_law(rule, round_):
    assert exact_error(*one_round(rule, *round_)) < EXACTLY


@either_rule
@settings(max_examples=20)
@given(rounds())
def test_sampled_rounds_have_the_targets_frequencies(rule, round_):
    assert samples_fit(*one_round(rule, *round_), samples=2000)


@pytest.mark.parametrize("rule", [wrong.resample_from_p, wrong.accept_everything, wrong.bonus_from_wrong_row])
def test_a_wrong_rule_fails_both_tests_of_a_round(rule):
    assert exact_error(*one_round(rule, P, Q)) > 0.01
    assert not samples_fit(*one_round(rule, P, Q), samples=2000)


def test_enumeration_sees_a_bias_too_slight_for_sampling():
    assert samples_fit(*one_round(wrong.accept_too_readily, P, Q), samples=2000)
    assert exact_error(*one_round(wrong.accept_too_readily, P, Q)) > 1e-3


@given(p_and_q(4))
def test_a_guess_is_accepted_as_often_as_p_and_q_overlap(pair):
    p, q = pair
    assert mean_accepted(verify, np.stack([p, p]), q[None]) == pytest.approx(np.minimum(p, q).sum(), abs=EXACTLY)


def test_the_first_rejection_drops_the_guesses_after_it():
    chance = Fixed(0.5)  # guess 2 has p/q = 1/6, and the guess after it would pass
    assert verify(P, Q, [2, 2], chance) == [0]
    assert chance.us == [0.5]


@either_rule
def test_a_full_accept_earns_a_bonus_from_the_last_row(rule):
    assert rule(np.eye(3), np.eye(3)[:2], [0, 1], Fixed(LARGEST_U)) == [0, 1, 2]


@either_rule
def test_with_no_guesses_the_token_is_the_targets_own(rule):
    assert exact_error(*one_round(rule, P[:1], Q[:0])) < EXACTLY


@either_rule
@pytest.mark.parametrize("guesses, tokens", [([0, 1], [1]), ([1, 0], [1, 1])])
def test_u_of_zero_never_accepts_a_token_that_the_target_rules_out(rule, guesses, tokens):
    assert rule(np.tile([0.0, 1.0], (3, 1)), np.full((2, 2), 0.5), guesses, Fixed(0.0)) == tokens


@either_rule
def test_a_residual_that_rounds_to_nothing_gives_a_possible_token(rule):
    p, q = np.array([[0.0, 0.3, 0.7]] * 2), np.array([[0.0, 0.3 + 2e-16, 0.7]])
    with np.errstate(all="raise"):
        assert rule(p, q, [1], Fixed(LARGEST_U)) == [2]


def test_the_residual_is_what_the_draft_left_unoffered():
    assert residual(P[0], Q[0]) == pytest.approx([0.8, 0.2, 0])


@either_rule
def test_a_rule_leaves_its_arguments_as_they_were(rule):
    p, q, guesses, chance = P.copy(), Q.copy(), [2, 0], Chance(0)
    assert {len(rule(p, q, guesses, chance)) for _ in range(200)} >= {1, 3}
    assert (p == P).all() and (q == Q).all() and guesses == [2, 0]
