"""Choosing a backend by name. Each is imported only when it is chosen."""

from collections.abc import Callable

from threadpoolctl import ThreadpoolController

from minispec.common.errors import MinispecError
from minispec.common.machine import usable_cpus
from minispec.ops.backend import Ops
from minispec.ops.cuda import device


def choose(backend: str, threads: int | None, notify: Callable[[str], None]) -> Ops:
    if backend == "numpy":
        for blas in ThreadpoolController().select(user_api="blas").lib_controllers:
            blas.set_num_threads(threads or min(blas.num_threads, usable_cpus()))  # it knows no container's limit
        return Ops()
    if backend != "cpu":
        try:
            return _gpu(backend)
        except device.NoGpu as reason:
            if backend != "auto":
                raise MinispecError(f"can't use --backend {backend}: {reason}; --backend cpu needs no GPU") from None
            notify(f"using the CPU: {reason}")
    from minispec.ops.cpu.backend import CpuOps

    return CpuOps(threads or usable_cpus())


def _gpu(backend: str) -> Ops:
    cupy = device.find_cupy()
    if backend == "cupy":
        return device.CupyOps(cupy)
    from minispec.ops.cuda.backend import CudaOps
    from minispec.ops.cuda.check import check

    ops = CudaOps(cupy)
    check(ops)
    return ops
