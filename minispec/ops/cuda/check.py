"""A quick check of the kernels against the array code, made before a model is trusted to them."""

import ml_dtypes
import numpy as np

from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.backend import Ops
from minispec.ops.cuda.backend import CudaOps
from minispec.ops.cuda.device import NoGpu, first_line

HIDDEN, HEADS, KV_HEADS, HEAD_DIM, VOCABULARY = 160, 2, 1, 16, 9
TREE = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]], bool)


def check(ops: CudaOps) -> None:
    expected = _attend(Ops())
    try:
        actual = _attend(ops)
    except Exception as error:  # the compiler's, the driver's or CuPy's
        raise NoGpu(f"the CUDA kernels don't run here: {first_line(error)}") from error
    if not np.allclose(actual, expected, rtol=1e-3, atol=1e-4):
        raise NoGpu("the CUDA kernels disagree with the array code on this GPU")


def _attend(ops: Ops) -> np.ndarray:
    """A projection and attention, as a graph: at the start of a text, and far enough on to take two blocks."""
    rng = np.random.default_rng(0)
    sizes = VOCABULARY, (HEADS + 2 * KV_HEADS) * HEAD_DIM
    table, qkv = (ops.pack(rng.normal(0, 0.1, (size, HIDDEN)).astype(ml_dtypes.bfloat16)) for size in sizes)
    gain, angles = ops.vector(rng.normal(1, 0.2, HIDDEN)), rng.standard_normal((3, HEAD_DIM // 2), np.float32)

    def forward(rows: Rows, cache: list[KV], n: int) -> Array:
        x = ops.linear(ops.rms_norm(ops.embed(table, rows.tokens), gain, 1e-6), qkv)
        if isinstance(ops, CudaOps):
            return ops.attention(ops.rope_and_store(x, rows, cache[0]), rows, cache[0])
        heads = x.reshape(len(x), -1, HEAD_DIM)
        ops.store(ops.rope(heads[:, HEADS:-KV_HEADS], rows), heads[:, -KV_HEADS:], rows, cache[0])
        return ops.attention(ops.rope(heads[:, :HEADS], rows), rows, cache[0])

    run, cache, tokens = ops.compile(forward), [ops.new_kv(KV_HEADS, 512, HEAD_DIM)], np.arange(3, dtype=np.int32)
    passes = (Rows(tokens, tokens + start, TREE, np.cos(angles), np.sin(angles)) for start in (0, 300))
    return np.array([run(rows, cache, 3)[-3:].tolist() for rows in passes])
