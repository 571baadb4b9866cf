import numpy as np
import pytest

from minispec import MinispecError
from minispec.auto.tree import Tree
from minispec.model.cache import Reader
from minispec.model.hidden import HiddenStates
from minispec.ops.backend import Ops
from tests.support import host, random_model

TEXT = np.random.default_rng(2).integers(101, size=280).tolist()


def by_hand(text):
    """[tokens, layers + 1, hidden]"""
    model, states = random_model(Ops()), []
    cache = [model.ops.new_kv(2, len(text), 10) for _ in model.layers]
    model.forward(model.rows(text, 0)._replace(hand_out=states.append), cache, 1)
    return np.stack(states, axis=1)


def test_they_follow_the_cache_through_growth_rollback_and_trees(ops):
    reader = Reader(random_model(ops))
    states = HiddenStates(reader, [2, 0])
    reader.score(TEXT[:20])
    reader.score([*TEXT[:15], 7, 8], 2)
    reader.score(TEXT)
    Tree([5, 6, 7, 8], [-1, 0, 0, 2]).score(reader)
    reader.keep(280, [280, 282, 283])
    np.testing.assert_allclose(host(states[:]), by_hand([*TEXT, 5, 7, 8])[:, [2, 0]], atol=2e-3)


def test_asking_late_or_for_other_layers_changes_no_logit(ops):
    reader = Reader(random_model(ops))
    before = host(reader.score(TEXT[:20]))
    first, second = HiddenStates(reader, [1]), HiddenStates(reader, [2, 1])
    assert np.array_equal(host(reader.score(TEXT[:20])), before) or not ops.tuned
    np.testing.assert_allclose(host(second[3:9]), by_hand(TEXT[:20])[3:9, [2, 1]], atol=2e-3)
    assert np.array_equal(host(first[-1])[0], host(second[-1])[1])


@pytest.mark.parametrize("layers", [[], [3], [-1], 1, ["a"]])
def test_a_layer_that_doesnt_exist_is_refused(layers):
    with pytest.raises(MinispecError, match="layers from 0 to 2"):
        HiddenStates(Reader(random_model(Ops())), layers)
