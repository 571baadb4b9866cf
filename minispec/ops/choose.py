"""Choosing a backend by name. Each is imported only when it is chosen."""

import os
from collections.abc import Callable

import psutil
from threadpoolctl import threadpool_limits

from minispec.common.errors import MinispecError
from minispec.ops.backend import Ops
from minispec.ops.cuda import device


def default_threads() -> int:
    """One for each physical core that this process may use: two on a core only share its bandwidth."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def choose(backend: str, threads: int | None, notify: Callable[[str], None]) -> Ops:
    if backend == "numpy":
        if threads is not None:
            threadpool_limits(threads, "blas")
        return Ops()
    if backend != "cpu":
        try:
            return _gpu(backend)
        except device.NoGpu as reason:
            if backend != "auto":
                raise MinispecError(f"can't use --backend {backend}: {reason}; --backend cpu needs no GPU") from None
            notify(f"using the CPU: {reason}")
    from minispec.ops.cpu.backend import CpuOps

    return CpuOps(threads or default_threads())


def _gpu(backend: str) -> Ops:
    cupy = device.find_cupy()
    if backend == "cupy":
        return device.CupyOps(cupy)
    from minispec.ops.cuda.backend import CudaOps
    from minispec.ops.cuda.check import check

    ops = CudaOps(cupy)
    check(ops)
    return ops
