"""The inner loop of every matrix product, written in LLVM's vector types.

A panel holds PANEL columns of a matrix as [depth][PANEL], so the loop reads memory straight through.
Each step loads two vectors of weights and multiplies them into two running sums for each row of x.
The sums stay in registers, so up to BLOCK rows ride on one reading of the weights. Every sum runs in
order along the depth, whatever the number of rows: that is what makes the backend batch-invariant.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from minispec.ops.cpu.jit import BLOCK, FEATURES, PANEL, WIDTH
from minispec.ops.cpu.vectors import (
    FLOATS,
    I32,
    I64,
    INTS,
    ITEM_BYTES,
    L1,
    L2,
    SHORTS,
    Value,
    at,
    call,
    prefetch,
    spread,
    widen,
)

# Bytes ahead. With few rows the loop mostly waits for memory, and one stage, into L1, reads fastest.
# With more, arithmetic fills the core's queues, and a far stage, into L2, keeps memory busy meanwhile.
ONE_STAGE, NEAR, FAR = 4096, 512, 8192


def _multiply_add(b: ir.IRBuilder, x: Value, weight: Value, total: Value) -> Value:
    if total.type == FLOATS:
        return call(b, f"llvm.fmuladd.v{WIDTH}f32", FLOATS, x, weight, total)
    x = b.bitcast(x, SHORTS)  # each lane is two inputs, and gets two products
    if WIDTH == 16 and "+avx512bw" in FEATURES:
        return b.add(total, call(b, "llvm.x86.avx512.pmaddw.d.512", INTS, x, weight))
    if WIDTH == 8:
        return b.add(total, call(b, "llvm.x86.avx2.pmadd.wd", INTS, x, weight))
    products = b.mul(*(b.sext(each, ir.VectorType(I32, PANEL)) for each in (x, weight)))
    even, odd = (b.shuffle_vector(products, products, INTS(list(range(i, PANEL, 2)))) for i in (0, 1))
    return b.add(total, b.add(even, odd))


def _far_stage(b: ir.IRBuilder, step: int, depth: Value, block: Value, blocks: Value) -> tuple[Value, Value]:
    """Its offset from the panel, and its bytes a step.

    Of several blocks, the first would wait for memory and the others leave it idle. So each fetches
    its share of the next panel instead.
    """
    pace = b.udiv(b.add(I64(step - 1), blocks), blocks)
    shared = b.mul(depth, b.add(I64(step), b.mul(block, pace)))
    return b.select(b.icmp_signed("==", blocks, I64(1)), I64(FAR), shared), pace


def _emit_rows(b: ir.IRBuilder, kind: str, rows: int, args: list[Value]) -> None:
    x, x_stride, panel, depth, out, out_stride, block, blocks = args
    step, vector = PANEL * ITEM_BYTES[kind], INTS if kind == "int16" else FLOATS
    far, pace = _far_stage(b, step, depth, block, blocks)
    sums = [[cgutils.alloca_once_value(b, vector(None)) for _ in range(2)] for _ in range(rows)]
    starts = [b.add(x, b.mul(x_stride, I64(r))) for r in range(rows)]
    with cgutils.for_range(b, depth) as loop:
        offset = b.mul(loop.index, I64(step))
        stages = [(b.add(offset, I64(ONE_STAGE)), L1)]
        if rows >= 3:
            stages = [(b.add(offset, I64(NEAR)), L1), (b.add(far, b.mul(loop.index, pace)), L2)]
        for ahead, level in stages:
            for line in range(0, step, 64):
                prefetch(b, panel, b.add(ahead, I64(line)), level)
        weights = widen(b, kind, panel, offset)
        for start, pair in zip(starts, sums, strict=True):
            value = spread(b, start, b.mul(loop.index, I64(4)), vector)
            for weight, total in zip(weights, pair, strict=True):
                b.store(_multiply_add(b, value, weight, b.load(total)), total)
    for r, pair in enumerate(sums):
        for i, total in enumerate(pair):
            result = b.load(total) if vector == FLOATS else b.sitofp(b.load(total), FLOATS)
            b.store(result, at(b, out, b.add(b.mul(out_stride, I64(r)), I64(4 * WIDTH * i)), FLOATS), align=1)


@intrinsic(prefer_literal=True)
def tile(context: Any, kind: Any, rows: Any, x: Any, panel: Any, out: Any, turn: Any) -> Any:
    """out[:rows, :PANEL] = x[:rows, :depth] @ panel, whose weights are stored as the constant `kind`.

    `x` and `out` are (address, bytes from a row to the next), and `panel` is (address, depth). `turn` is
    (block, blocks): which visit to this panel it is. `rows` is at most BLOCK; each count has its own loop.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: list[Value]) -> None:
        numbers = [number for pair in args[2:] for number in cgutils.unpack_tuple(b, pair)]
        done = b.append_basic_block()
        switch = b.switch(args[1], done)
        for count in range(1, BLOCK + 1):
            switch.add_case(I64(count), case := b.append_basic_block())
            b.position_at_end(case)
            _emit_rows(b, kind.literal_value, count, numbers)
            b.branch(done)
        b.position_at_end(done)

    return types.void(kind, types.int64, *[types.UniTuple(types.int64, 2)] * 4), emit
