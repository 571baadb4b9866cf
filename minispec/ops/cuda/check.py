"""A quick check of the kernels against the array code, made before a model is trusted to them."""

import ml_dtypes
import numpy as np

from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.backend import Ops
from minispec.ops.cuda.backend import CudaOps
from minispec.ops.cuda.device import NoGpu, first_line

HIDDEN, HEADS, KV_HEADS, HEAD_DIM, MLP, VOCABULARY = 160, 4, 2, 16, 40, 50


def check(ops: CudaOps) -> None:
    expected = _two_passes(Ops())
    try:
        actual = _two_passes(ops)
    except Exception as error:  # the compiler's, the driver's or CuPy's
        raise NoGpu(f"the CUDA kernels don't run here: {first_line(error)}") from error
    if not np.allclose(actual, expected, rtol=1e-3, atol=1e-3):
        raise NoGpu("the CUDA kernels disagree with the array code on this GPU")


def _two_passes(ops: Ops) -> np.ndarray:
    """The logits of one small layer: for a prompt, which is launched, and then for a tree, which is replayed."""
    rng = np.random.default_rng(0)
    widths = [(VOCABULARY, HIDDEN), ((HEADS + 2 * KV_HEADS) * HEAD_DIM, HIDDEN), (HIDDEN, HEADS * HEAD_DIM)]
    widths += [(2 * MLP, HIDDEN), (HIDDEN, MLP)]
    table, qkv, out, gate_up, down = (ops.pack(rng.normal(0, 0.1, s).astype(ml_dtypes.bfloat16)) for s in widths)
    gain = ops.vector(rng.normal(1, 0.2, HIDDEN))

    def forward(rows: Rows, cache: list[KV], n: int) -> Array:
        x = ops.embed(table, rows.tokens)
        q = ops.rope_and_store(ops.linear(ops.rms_norm(x, gain, 1e-6), qkv), rows, cache[0])
        x = ops.linear(ops.attention(q, rows, cache[0]), out, x)
        x = ops.linear(ops.swiglu(ops.linear(ops.rms_norm(x, gain, 1e-6), gate_up)), down, x)
        return ops.linear(x[-n:], table)

    run, cache, logits = ops.compile(forward), [ops.new_kv(KV_HEADS, 64, HEAD_DIM)], []
    for start, visible in (0, np.tri(35, dtype=bool)), (35, np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]], bool)):
        slots = np.arange(start, start + len(visible), dtype=np.int32)
        angles = rng.standard_normal((len(slots), HEAD_DIM // 2), np.float32)
        logits += run(Rows(slots, slots, visible, np.cos(angles), np.sin(angles)), cache, len(slots)).tolist()
    return np.array(logits)
