import numpy as np
import pytest

from minispec.model.cache import CHUNK, Reader, shared_prefix
from minispec.ops.runner import GROWTH
from tests.support import host, random_model

TEXT = np.random.default_rng(1).integers(101, size=2 * GROWTH + 40).tolist()


@pytest.fixture(scope="module")
def model(ops):
    return random_model(ops)


def assert_as_fresh(reader, text, n=1):
    tolerance = 0 if reader.model.ops.tuned else 2e-4
    used, fresh = reader.score(text, n), Reader(reader.model).score(text, n)
    np.testing.assert_allclose(host(used), host(fresh), rtol=0, atol=tolerance)
    assert reader.tokens == text


@pytest.mark.parametrize(
    "then",
    [TEXT[:22] + [9], TEXT[:25] + [9, 8], TEXT[:25], TEXT[:3], TEXT[100:130]],
    ids=["a rejection", "a full accept", "the same text", "a shorter text", "a second prompt"],
)
@pytest.mark.parametrize("n", [1, 3])
def test_a_rolled_back_cache_equals_a_fresh_one(model, then, n):
    reader = Reader(model)
    reader.score(TEXT[:20])
    reader.score(TEXT[:25], 6)
    assert_as_fresh(reader, then, n)


def test_a_cache_that_grew_equals_one_made_large(model):
    reader = Reader(model)
    for end in range(5, len(TEXT), 90):
        reader.score(TEXT[:end])
    assert_as_fresh(reader, TEXT, 4)


def test_a_prompt_read_in_chunks_gives_the_logits_of_one_pass(model):
    text = TEXT[: 2 * CHUNK + 3]
    chunked, whole = Reader(model).score(text, 5), Reader(model).score(text, len(text))
    np.testing.assert_allclose(host(chunked), host(whole)[-5:], rtol=0, atol=0 if model.ops.tuned else 2e-4)


def test_only_what_is_new_is_read(model, monkeypatch):
    reader, passes = Reader(model), []
    reader.score(TEXT[:30])
    read = reader.read
    monkeypatch.setattr(reader, "read", lambda tokens, n: passes.append(tokens) or read(tokens, n))
    reader.score(TEXT[:34])
    reader.score(TEXT[:34])
    assert passes == [TEXT[30:34], TEXT[33:34]]


@pytest.mark.parametrize(("a", "b", "length"), [([], [1], 0), ([1, 2], [1, 2, 3], 2), ([1, 2, 3], [1, 5, 3], 1)])
def test_shared_prefix_stops_at_the_first_difference(a, b, length):
    assert shared_prefix(a, b) == shared_prefix(b, a) == length


def test_a_cache_that_couldnt_grow_still_works(model, monkeypatch):
    reader, backend = Reader(model), model.ops.backend
    reader.score(TEXT[:20])
    new_kv, grown = backend.new_kv, []

    def room_for_one_layer(kv_heads, slots, head_dim):
        if slots and grown:
            raise MemoryError
        grown.append(slots)
        return new_kv(kv_heads, slots, head_dim)

    with monkeypatch.context() as patched, pytest.raises(MemoryError):
        patched.setattr(backend, "new_kv", room_for_one_layer)
        reader.score(TEXT)
    assert_as_fresh(reader, TEXT[:40])
    assert_as_fresh(reader, TEXT)
