"""The array code and the loops on an array type that refuses what CuPy refuses."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import minispec
from minispec.auto.odds import offers, race
from minispec.ops.cuda import device
from minispec.sampling import Sampling
from tests.ops.cuda import strict
from tests.ops.cuda.pretend import Cupy

PROMPT = "def f(x):\n    return x\n\ndef g(x):\n    return x\n\ndef"
METHODS = [{"drafter": "none"}, {"drafter": "model"}, {"drafter": "lookup"}, {"verifier": "block"}, {"drafter": "auto"}]


@pytest.fixture(scope="module")
def on_numpy():
    with threadpool_limits(1):  # these products are too small to share out
        yield minispec.load("tiny", backend="numpy")


@pytest.fixture(scope="module")
def engine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "find_cupy", Cupy)
        return minispec.load("tiny", backend="cupy")


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.8, "top_k": 40, "top_p": 0.9}], ids=["greedy", "sampled"])
@pytest.mark.parametrize("method", METHODS, ids=lambda method: "".join(method.values()))
def test_every_method_gives_numpys_text_and_fetches_only_a_few_numbers(engine, on_numpy, method, sampling):
    options = minispec.Options(max_tokens=10, seed=3, raw=True, **method, **sampling)
    strict.fetched.clear()
    assert engine.generate(PROMPT, options).tokens == on_numpy.generate(PROMPT, options).tokens
    assert 1 <= max(strict.fetched) <= 32


def test_the_planners_ranking_of_the_drafts_tokens_runs_on_the_device():
    logits, sampling = np.random.default_rng(0).standard_normal(500, np.float32), Sampling(0.8, top_k=20)
    expected = offers(race(logits, sampling, 1, 7), 3, 5)
    strict.fetched.clear()
    assert offers(race(strict.asarray(logits), sampling, 1, 7), 3, 5) == expected
    assert sum(strict.fetched) <= 32


def test_plain_decoding_fetches_one_number_for_each_token(engine):
    strict.fetched.clear()
    completion = engine.generate(PROMPT, minispec.Options(drafter="none", max_tokens=6, temperature=1, seed=0))
    assert strict.fetched == [1] * len(completion.tokens)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + np.ones(3),
        lambda x: np.ones(3) * x,
        lambda x: np.concatenate([x, np.ones(3)]),
        lambda x: np.asarray(x),
        lambda x: np.ones(3)[x.argmax()],
        lambda x: [1, 2, 3][x.argmax()],
        lambda x: np.insert(x, 0, 1),
        lambda x: x.__setitem__(slice(None), np.ones(3)),
    ],
)
def test_the_strict_array_refuses_silent_mixing_and_unknown_functions(misuse):
    with pytest.raises((TypeError, IndexError)):
        misuse(strict.asarray([1.0, 2.0, 3.0]))
