"""Compiling with numba: the CPU's vector width, the disk cache, and what a kernel is handed."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

# The features that numba compiles for, so NUMBA_CPU_NAME and NUMBA_CPU_FEATURES select narrower paths.
FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))

# Floats in a vector, and the rows whose sums (two vectors each) fit in the registers at once.
WIDTH, BLOCK = (16, 12) if "+avx512f" in FEATURES else (8, 6) if "+avx2" in FEATURES else (4, 4)
PANEL = 2 * WIDTH

Function = Callable[..., Any]
helper = numba.njit(error_model="numpy", forceinline=True)
# A sum may be regrouped into vector lanes. Its order then depends on its length, and on nothing else.
reduction = numba.njit(error_model="numpy", fastmath={"reassoc", "nnan", "nsz"})


@cache
def compiled(function: Function) -> Any:
    """`function`, callable from Python without the GIL."""
    return _with_disk_cache(function, numba.njit, nogil=True)


@cache
def kernel(function: Function) -> Any:
    """`function(operands, part, parts)`, which does one of `parts` shares of an operation, as C code."""
    signature = types.void(types.CPointer(types.int64), types.int64, types.int64)
    return _with_disk_cache(function, numba.cfunc, signature)


def _with_disk_cache(function: Function, decorator: Function, *signature: Any, **options: Any) -> Any:
    # numba watches only a function's own file. Naming it for the whole folder makes any edit count.
    folder = Path(__file__).parent
    sources = b"".join(path.read_bytes() for path in [*sorted(folder.glob("*.py")), folder.parent / "rounding.py"])
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(sources).hexdigest()[:12]}"
    try:
        return decorator(*signature, cache=True, error_model="numpy", **options)(function)
    except RuntimeError:  # no folder is writable
        return decorator(*signature, error_model="numpy", **options)(function)


class Operand(NamedTuple):
    """An array as a kernel sees it. An absent one has no rows."""

    address: int
    rows: int
    columns: int
    stride: int  # bytes from a row to the next


def describe(array: np.ndarray | None) -> Operand:
    """A vector is one row. Of a larger array, a row is everything under its first index."""
    if array is None:
        return Operand(0, 0, 0, 0)
    array = np.atleast_2d(array)
    if not array[0].flags.c_contiguous:
        raise TypeError("the CPU kernels need contiguous rows")
    return Operand(array.ctypes.data, len(array), array[0].size, array.strides[0])


@intrinsic
def pointer(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), emit


@helper
def operand(operands: Any, i: int) -> Operand:
    return Operand(operands[4 * i], operands[4 * i + 1], operands[4 * i + 2], operands[4 * i + 3])


@helper
def row(array: Operand, i: int, dtype: Any = np.float32) -> np.ndarray:
    return numba.carray(pointer(array.address + i * array.stride), array.columns, dtype)


@helper
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """The range of `count` items that falls to one part."""
    return count * part // parts, count * (part + 1) // parts
