"""Compiling the `.cu` files, and launching what is in them."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from minispec.ops.arrays import Array


class Program(NamedTuple):
    """One file, compiled when it is first needed. CuPy keeps the result on disk."""

    file: str
    weights: str = "float32"  # how they are stored, if its kernels read any
    ragged: bool = False  # a linear layer's inputs aren't a multiple of 8

    def source(self) -> str:
        paths = (Path(__file__).with_name(name) for name in ("hardware.cu", "common.cu", self.file))
        return "".join(path.read_text(encoding="utf-8") for path in paths)

    def options(self) -> tuple[str, ...]:
        return "--std=c++17", "--fmad=false", f"-DWEIGHTS=Eight_{self.weights}", f"-DRAGGED={self.ragged:d}"


class Launch(NamedTuple):
    program: Program
    kernel: str
    blocks: int
    threads: int  # in a block
    arguments: tuple[Any, ...]  # contiguous arrays, None for a null pointer, and Python numbers
    shared_bytes: int = 0
    makes: Array | None = None  # its output, if the next operation may take the launch over


def bind(cupy: ModuleType, launch: Launch) -> Callable[[], None]:
    """A call that only enqueues the launch on the current stream: all compiling and loading is done here."""
    kernel = _module(cupy, launch.program)(launch.kernel)
    arguments = tuple(map(_typed, launch.arguments))
    return lambda: kernel((launch.blocks,), (launch.threads,), arguments, shared_mem=launch.shared_bytes)


@cache
def _module(cupy: ModuleType, program: Program) -> Callable[[str], Any]:
    return cache(cupy.RawModule(code=program.source(), options=program.options()).get_function)


def _typed(argument: Any) -> Any:
    """CuPy would pass a Python number as 64 bits, whatever the kernel expects."""
    if isinstance(argument, int):
        return np.int32(argument)
    return np.float32(argument) if isinstance(argument, float) else argument
