"""The self-draft's kernels against ops/rounding.py, and the search for the best tokens. Emulated or on a GPU."""

import numpy as np
import pytest

from minispec.ops.backend import Ops
from minispec.ops.choose import choose
from minispec.ops.rounding import GROUP, SHARE_OF_BFLOAT16, restored, round_activations, round_weights
from tests.support import BFLOAT16, host

pytestmark = pytest.mark.kernels


@pytest.fixture(scope="module")
def cuda():
    return choose("cuda", None, print)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rounded(rounding, array):
    return restored(*rounding(array.astype(np.float32)), array.shape[1]).astype(np.float64)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16, np.float32])
def test_every_weight_is_rounded_as_the_definition_rounds_it(cuda, dtype):
    weight = normal(7, GROUP + 11).astype(dtype)
    weight[2], weight[3, :2], weight[4] = 0, [9, -9], np.abs(weight[4])
    unit = np.eye(weight.shape[1], dtype=np.float32) * 127  # which int8 holds exactly
    columns = cuda.linear(cuda.xp.asarray(unit), cuda.round(cuda.pack(weight)))
    np.testing.assert_allclose(host(columns).T / 127, rounded(round_weights, weight), rtol=1e-6)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (300, 33), (4500, 3)])
def test_a_product_is_that_of_the_rounded_weights_and_the_rounded_activations(cuda, inputs, outputs):
    weight, bias, put = normal(outputs, inputs).astype(BFLOAT16), normal(outputs), cuda.xp.asarray
    matrix = cuda.round(cuda.pack(weight, bias))
    for rows in (1, 3, 8, 11):
        x, residual = normal(rows, inputs), normal(rows, outputs)
        x[1:2] = 0
        expected = rounded(round_activations, x) @ rounded(round_weights, weight).T + bias + residual
        np.testing.assert_allclose(host(cuda.linear(put(x), matrix, put(residual))), expected, rtol=1e-4, atol=1e-4)


def test_a_rounded_matrix_takes_the_memory_that_the_definition_says(cuda):
    matrix = cuda.pack(normal(16, 2 * GROUP).astype(BFLOAT16))
    assert cuda.round(matrix).stored.nbytes == SHARE_OF_BFLOAT16 * matrix.stored.nbytes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("vocabulary", "count"), [(3, 4), (700, 1), (1500, 5)])
def test_the_best_tokens_are_the_array_codes_through_ties_and_cuts(cuda, dtype, vocabulary, count):
    scores = normal(4, 2 * vocabulary).astype(dtype)
    scores[1], scores[2, 4:], scores[3] = scores[1].round(), -np.inf, 1 + scores[3] * 1e-9
    assert cuda.top(cuda.xp.asarray(scores)[:, ::2], count) == Ops().top(scores[:, ::2], count)
