"""Choosing a backend by name. Each is imported only when it is chosen."""

import os
from collections.abc import Callable

import psutil
from threadpoolctl import threadpool_limits

from minispec.ops.arrays import Ops


def default_threads() -> int:
    """One for each physical core that this process may use: two on a core only share its bandwidth."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def choose(backend: str, threads: int | None, notify: Callable[[str], None]) -> Ops:
    if backend == "numpy":
        if threads is not None:
            threadpool_limits(threads, "blas")
        return Ops()
    from minispec.ops.cpu.backend import CpuOps

    return CpuOps(threads or default_threads())
