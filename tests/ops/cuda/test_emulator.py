"""The emulator catches what it is there to catch, and shows what a pass launches."""

import numpy as np
import pytest

from minispec.model.cache import Reader
from minispec.ops.cuda.backend import CudaOps
from minispec.ops.cuda.kernels import Program
from tests.ops.cuda.pretend import Cupy
from tests.support import random_model

pytestmark = pytest.mark.toolchain

KERNELS = """
KERNEL twice(float* x, int count) { if (threadIdx.x < count) x[threadIdx.x] *= 2; }
KERNEL deserted() { if (threadIdx.x < 40) __syncthreads(); }
KERNEL reverse(float* x, int barrier) {
    float* copy = dynamic_shared();
    copy[threadIdx.x] = x[threadIdx.x];
    if (barrier) __syncthreads();
    x[threadIdx.x] = copy[63 - threadIdx.x];
}
"""


@pytest.fixture(scope="module")
def cupy():
    return Cupy()


@pytest.fixture(scope="module")
def launch(cupy):
    program = Program("rowwise.cu")
    module = cupy.RawModule(code=program.source() + KERNELS, options=program.options())
    return lambda name, *arguments, shared=256: module.get_function(name)((1,), (64,), arguments, shared_mem=shared)


def test_a_wrong_argument_or_a_strided_array_is_refused(cupy, launch):
    x, four = cupy.asarray(np.arange(8, dtype=np.float32)), np.int32(4)
    launch("twice", x, four)
    assert x.tolist() == [0, 2, 4, 6, 4, 5, 6, 7]
    for wrong in (x, 4), (x, np.float32(4)), (x.astype(np.float64), four), (x.get(), four), (x[::2], four), (x,):
        with pytest.raises((TypeError, ValueError)):
            launch("twice", *wrong)


def test_a_missing_barrier_gives_a_wrong_result(cupy, launch):
    for barrier in (1, 0):
        x = cupy.asarray(np.arange(64, dtype=np.float32))
        launch("reverse", x, np.int32(barrier))
        assert np.array_equal(x.get(), np.arange(64)[::-1]) == barrier


def test_a_deserted_barrier_and_too_little_shared_memory_are_errors(cupy, launch):
    with pytest.raises(RuntimeError, match="barrier"):
        launch("deserted")
    with pytest.raises(RuntimeError, match="shared memory"):
        launch("reverse", cupy.zeros(64, np.float32), np.int32(1), shared=128)


def test_a_decode_step_is_one_graph_of_five_kernels_a_layer(cupy):
    reader = Reader(random_model(CudaOps(cupy), hidden=8, mlp=8, layers=3, heads=1, kv_heads=1, head_dim=8))
    for length in range(1, 5):
        cupy.launched.clear()
        reader.score([1] * length)
    layer = ["linear_rope", "attention", "linear", "linear_swiglu", "linear"]
    assert [name for name in cupy.launched if name != "trace_paths"] == ["embed", *layer * 3, "linear"]
    assert (cupy.launched.count("trace_paths"), cupy.captures) == (1, 1)
