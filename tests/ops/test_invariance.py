"""On a tuned backend a position's logits are the same bits, however it is computed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minispec.auto.tree import Tree
from minispec.model.cache import Reader
from minispec.ops.backend import Ops
from tests.support import host, random_model

TEXT = np.random.default_rng(0).integers(101, size=70).tolist()
FEATURES = {"head_norm": True, "biased": ("q", "k", "v", "o")}


@pytest.fixture(scope="module")
def model(tuned_ops):
    return random_model(tuned_ops, **FEATURES)


@pytest.fixture(scope="module")
def in_the_prompt(model):
    return host(Reader(model).score(TEXT, len(TEXT)))


def test_the_whole_model_matches_the_array_code(in_the_prompt):
    expected = Reader(random_model(Ops(), **FEATURES)).score(TEXT, len(TEXT))
    np.testing.assert_allclose(in_the_prompt, expected, atol=2e-4)


@pytest.mark.parametrize("rows", [1, 2, 6, 13])
def test_logits_alone_and_among_drafted_rows_are_those_in_the_prompt(model, in_the_prompt, rows):
    reader = Reader(model)
    for end in range(rows, len(TEXT) + 1, rows):
        assert np.array_equal(host(reader.score(TEXT[:end], rows)), in_the_prompt[end - rows : end])


@settings(max_examples=12)
@given(start=st.integers(0, 66), data=st.data())
def test_a_trees_logits_are_those_of_each_path_alone_and_any_path_can_be_kept(model, start, data):
    size = data.draw(st.integers(1, 16))
    parents = [-1] + [data.draw(st.integers(0, row - 1)) for row in range(1, size)]
    tree = Tree(TEXT[-size:], parents)
    paths = []
    for row, parent in enumerate(parents):
        paths.append([*(paths[parent] if row else []), row])

    together, alone = Reader(model), Reader(model)
    if start:
        together.score(TEXT[:start])
    for logits, path in zip(host(tree.score(together)), paths, strict=True):
        assert np.array_equal(logits, host(alone.score(TEXT[:start] + [tree.tokens[row] for row in path]))[0])

    path = data.draw(st.sampled_from(paths))
    together.keep(start, [start + row for row in path])
    text = TEXT[:start] + [tree.tokens[row] for row in path]
    assert together.tokens == text
    assert np.array_equal(host(together.score([*text, 7])), host(alone.score([*text, 7])))
