"""The inner loop of every matrix product, written in LLVM's vector types.

A panel holds PANEL columns of a matrix as [depth][PANEL], so the loop reads memory straight through.
Each step loads two vectors of weights and multiplies them into two running sums for each row of x.
The sums stay in registers, so up to BLOCK rows ride on one reading of the weights. Every sum runs in
order along the depth, whatever the number of rows: that is what makes the backend batch-invariant.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from minispec.ops.cpu.jit import BLOCK, FEATURES, PANEL, WIDTH

L1, L2 = 3, 2  # LLVM's names for where a prefetch lands
# (bytes ahead, cache). With few rows the loop mostly waits for memory, and one stage reads fastest.
# With more, arithmetic fills the core's queues, and a far stage keeps memory busy meanwhile.
PREFETCH_FEW_ROWS, PREFETCH_MANY_ROWS = [(4096, L1)], [(512, L1), (8192, L2)]
ITEM_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4, "int8": 1}

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS, INTS = ir.VectorType(F32, WIDTH), ir.VectorType(I32, WIDTH)
Value = Any


def _at(b: ir.IRBuilder, address: Value, offset: Value, kind: ir.Type) -> Value:
    return b.bitcast(b.gep(b.inttoptr(address, I8.as_pointer()), [offset]), kind.as_pointer())


def _halves(b: ir.IRBuilder, address: Value, offset: Value, item: ir.Type, size: int) -> list[Value]:
    vector = ir.VectorType(item, WIDTH)
    return [b.load(_at(b, address, b.add(offset, I64(i * WIDTH * size)), vector), align=1) for i in (0, 1)]


def _widen(b: ir.IRBuilder, kind: str, address: Value, offset: Value) -> list[Value]:
    """One step of a panel as two vectors of float32."""
    if kind == "float32":
        return _halves(b, address, offset, F32, 4)
    if kind == "int8":
        return [b.sitofp(b.sext(half, INTS), FLOATS) for half in _halves(b, address, offset, I8, 1)]
    if kind == "float16":
        return [_from_float16(b, half) for half in _halves(b, address, offset, I16, 2)]
    # A bfloat16 is the top half of a float32. Columns j and j + WIDTH are packed into one 32-bit lane.
    pairs = b.load(_at(b, address, offset, INTS), align=1)
    low, high = b.shl(pairs, INTS([16] * WIDTH)), b.and_(pairs, INTS([-65536] * WIDTH))
    return [b.bitcast(low, FLOATS), b.bitcast(high, FLOATS)]


def _from_float16(b: ir.IRBuilder, bits: Value) -> Value:
    if "+f16c" in FEATURES or platform.machine().lower() in ("arm64", "aarch64"):
        return b.fpext(b.bitcast(bits, ir.VectorType(ir.HalfType(), WIDTH)), FLOATS)
    # With no instruction for it, move sign, exponent and fraction into place, and correct the bias.
    moved = b.and_(b.shl(b.sext(bits, INTS), INTS([13] * WIDTH)), INTS([0x8FFFE000 - 2**32] * WIDTH))
    return b.fmul(b.bitcast(moved, FLOATS), FLOATS([2.0**112] * WIDTH))


def _emit_rows(b: ir.IRBuilder, kind: str, rows: int, args: list[Value]) -> None:
    x, x_stride, panel, depth, out, out_stride = args
    fma = cgutils.get_or_insert_function(b.module, ir.FunctionType(FLOATS, [FLOATS] * 3), f"llvm.fmuladd.v{WIDTH}f32")
    prefetch_type = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    prefetch = cgutils.get_or_insert_function(b.module, prefetch_type, "llvm.prefetch.p0")
    step = PANEL * ITEM_BYTES[kind]
    sums = [[cgutils.alloca_once_value(b, FLOATS([0.0] * WIDTH)) for _ in range(2)] for _ in range(rows)]
    starts = [b.add(x, b.mul(x_stride, I64(r))) for r in range(rows)]
    with cgutils.for_range(b, depth) as loop:
        offset = b.mul(loop.index, I64(step))
        for ahead, level in PREFETCH_FEW_ROWS if rows < 3 else PREFETCH_MANY_ROWS:
            for line in range(ahead, ahead + step, 64):
                b.call(prefetch, [_at(b, panel, b.add(offset, I64(line)), I8), I32(0), I32(level), I32(1)])
        weights = _widen(b, kind, panel, offset)
        for start, pair in zip(starts, sums, strict=True):
            value = b.insert_element(FLOATS(None), b.load(_at(b, start, b.mul(loop.index, I64(4)), F32)), I32(0))
            spread = b.shuffle_vector(value, value, INTS(None))
            for weight, total in zip(weights, pair, strict=True):
                b.store(b.call(fma, [spread, weight, b.load(total)]), total)
    for r, pair in enumerate(sums):
        for i, total in enumerate(pair):
            offset = b.add(b.mul(out_stride, I64(r)), I64(4 * WIDTH * i))
            b.store(b.load(total), _at(b, out, offset, FLOATS), align=1)


@intrinsic(prefer_literal=True)
def tile(
    context: Any, kind: Any, rows: Any, x: Any, x_stride: Any, panel: Any, depth: Any, out: Any, out_stride: Any
) -> Any:
    """out[:rows, :PANEL] = x[:rows, :depth] @ panel, whose weights are stored as the constant `kind`.

    Arrays are given by address and strides in bytes. `rows` is at most BLOCK; each count has its own loop.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: list[Value]) -> None:
        done = b.append_basic_block()
        switch = b.switch(args[1], done)
        for count in range(1, BLOCK + 1):
            switch.add_case(I64(count), case := b.append_basic_block())
            b.position_at_end(case)
            _emit_rows(b, kind.literal_value, count, args[2:])
            b.branch(done)
        b.position_at_end(done)

    return types.void(kind, *[types.int64] * 7), emit
