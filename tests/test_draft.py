import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minispec.audit.exact import branches
from minispec.audit.scripted import constant, random_pair
from minispec.draft import LookupDrafter, ModelDrafter, longest_match
from minispec.sampling import Chance
from tests.laws import AS_IS, EXACTLY, SAMPLINGS


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
def test_q_is_what_each_guess_was_really_drawn_from(sampling):
    _, draft = random_pair("ordinary", 3, seed=0)
    for (guesses, q), probability in branches(lambda chance: ModelDrafter(draft, sampling).propose([0], 3, chance)):
        assert math.prod(q[range(3), guesses]) == pytest.approx(probability, abs=EXACTLY)
        assert (q == sampling.probs(draft.score([0, *guesses[:-1]], 3))).all()


@pytest.mark.parametrize("length, k, count", [(1, 0, 0), (1, 3, 3), (4, 3, 2), (6, 3, 0), (9, 3, 0)])
def test_a_draft_guesses_no_further_than_k_or_its_own_context(length, k, count):
    guesses, q = ModelDrafter(constant([0.5, 0.5], context=6), AS_IS).propose([0] * length, k, Chance(0))
    assert len(guesses) == count and q.shape == (count, 2)


@pytest.mark.parametrize(
    "text, k, copied",
    [
        ([1, 2, 3, 4, 5, 1, 2], 2, [3, 4]),
        ([1, 2, 3, 1, 2], 3, [3, 1, 2]),
        ([1, 2, 3, 1, 2], 7, [3, 1, 2, 3, 1, 2, 3]),  # a loop goes round again
        ([1, 2, 3, 1, 2, 4, 1, 2], 1, [4]),  # the latest of equals
        ([0, 1, 2, 3, 1, 2, 4, 0, 1, 2], 1, [3]),  # the longest, though it is the older
        ([1, 2, 3, 2], 2, []),  # one token is too short a match
        ([1, 2, 1, 2], 0, []),
        ([1], 2, []),
    ],
)
def test_lookup_copies_what_followed_the_ending_before_with_a_one_hot_q(text, k, copied):
    guesses, q = LookupDrafter(vocabulary=6).propose(text, k, Chance(0))
    assert guesses == copied
    assert np.array_equal(q, np.eye(6)[copied])


@settings(max_examples=200)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=30), st.integers(1, 12))
def test_longest_match_agrees_with_trying_every_place(text, enough):
    matches = [
        (length, end)
        for end in range(1, len(text))
        for length in range(1, min(end, enough) + 1)
        if text[end - length : end] == text[-length:]
    ]
    assert longest_match(text, enough) == max(matches, default=(0, len(text)))[::-1]
