"""Asking the draft at several tips in one step."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from minispec.auto.guesses import Guesses
from minispec.auto.odds import Odds
from minispec.auto.tree import score_paths
from minispec.model.cache import Reader
from tests.support import random_model

TOKENS = st.lists(st.integers(0, 2), max_size=4)  # few, so that texts and paths often begin alike


def favouring(*tokens):
    scores = np.zeros(10, np.float32)
    scores[list(tokens)] = 20 - np.arange(len(tokens))
    return scores


def test_paths_scored_together_get_their_own_logits_and_leave_a_sound_cache(tuned_ops):
    model = random_model(tuned_ops)
    reader, alone = Reader(model), Reader(model)

    @settings(max_examples=25)
    @given(TOKENS, st.lists(TOKENS, min_size=1, max_size=4))
    def check(text, paths):
        text = [7, *text]
        for path, logits in zip(paths, score_paths(reader, text, paths), strict=True):
            assert (logits == alone.score(text + path)[0]).all()
        assert reader.tokens == text + paths[0]
        assert (reader.score([*reader.tokens, 9]) == alone.score(text + paths[0] + [9])).all()

    check()


def test_a_tips_companions_are_the_likely_ones_under_its_parent():
    guesses = Guesses([0], 8, set(), Odds())
    guesses.extend([], favouring(1, 2))
    guesses.extend([1], favouring(3, 4, 5, 6))
    tips = {tuple(tip.path): tip for tip in guesses.tips()}
    assert {(2,), (1, 5)} < set(tips)
    assert [guess.path for guess in guesses.companions(tips[1, 3])] == [[1, 5], [1, 4]]


def test_an_answer_about_a_copy_that_the_draft_has_turned_down_is_dropped():
    guesses = Guesses([1, 2, 3, 1, 2], 8, set(), Odds())
    assert [3] in [tip.path for tip in guesses.tips()]
    guesses.extend([], favouring(7))
    guesses.extend([3], favouring(8))
    assert guesses.tree(15).tokens == [2, 7]
