"""The operations of `ops/arrays.py`, each turned into a call of a kernel."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np

from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.backend import Forward, Ops
from minispec.ops.cpu import attention, rounded, rowwise
from minispec.ops.cpu import int8 as int8_kernels
from minispec.ops.cpu.jit import PANEL, Function, compiled
from minispec.ops.cpu.linear import lanes, linear_for, pack_panels
from minispec.ops.cpu.tape import Tape, aligned, new_counters, play
from minispec.ops.matrix import Matrix

REPLAYED_ROWS = 24  # longer passes are a prompt's, whose shapes rarely recur
ARENA_BYTES = 32 << 20  # small matrices share allocations large enough for NumPy to ask for huge pages
PART_BYTES = 1 << 20  # of weights: small enough to balance the threads, large enough to stream well
THREADED_BYTES = 4 << 20  # with less work than this, waking a thread costs more than it saves


class _Recording(threading.local):
    tape: Tape | None = None


class CpuOps(Ops):
    tuned = True

    def __init__(self, threads: int) -> None:
        super().__init__()
        self.name = "cpu"
        self.threads = threads
        self._recording = _Recording()
        self.loaders = min(threads, 2)  # each holds a layer's passing copies
        self._arena, self._arena_lock = aligned(0), threading.Lock()

    def embed(self, table: Matrix, tokens: Array) -> Array:
        panels, out = table.stored, self._empty(len(tokens), table.inputs)
        if table.scale is not None:
            self._call(int8_kernels.embed, self._parts(out), panels, tokens, out, table.scale)
        else:
            self._call(rowwise.EMBED[panels.itemsize], self._parts(out), panels, tokens, out, *_tables(panels.dtype))
        return out

    def rms_norm(self, x: Array, gain: Array, eps: float) -> Array:
        out = self._empty(*x.shape)
        self._call(rowwise.norm, self._parts(x), x, gain, _constant(eps), out)
        return out

    def norm_heads(self, qkv: Array, gains: Array, eps: float) -> Array:
        return self.rms_norm(qkv, gains, eps)

    def linear(self, x: Array, matrix: Matrix, residual: Array | None = None) -> Array:
        panels, out = matrix.stored, self._empty(len(x), matrix.outputs)
        kernel, x_scale = linear_for(panels.dtype.name), None
        if matrix.rounded:
            whole_numbers = self._empty(len(x), rounded.row_width(matrix.inputs))
            self._call(rounded.round_rows_by_group, self._parts(x), x, whole_numbers)
            kernel, x = rounded.linear_rounded, whole_numbers
        elif matrix.scale is not None:
            whole_numbers, x_scale = self._empty(len(x), panels.shape[1]), self._empty(len(x), 1)
            self._call(int8_kernels.round_rows, self._parts(x), x, whole_numbers, x_scale)
            x = whole_numbers
        self._call(kernel, self._panel_parts(panels), x, panels, out, matrix.bias, residual, matrix.scale, x_scale)
        return out

    def swiglu(self, gate_up: Array) -> Array:
        out = self._empty(len(gate_up), gate_up.shape[1] // 2)
        self._call(rowwise.swiglu, self._parts(out), gate_up, out)
        return out

    def rope_and_store(self, qkv: Array, rows: Rows, kv: KV) -> Array:
        kv_heads, _, head_dim, _ = kv.keys.shape
        q = self._empty(len(qkv), qkv.shape[1] - 2 * kv_heads * head_dim)
        self._call(attention.rope_and_store, min(kv_heads, self.threads), qkv, q, rows.slots, rows.cos, rows.sin, *kv)
        return q

    def attention(self, q: Array, rows: Rows, kv: KV) -> Array:
        kv_heads, _, head_dim, _ = kv.keys.shape
        out = self._empty(*q.shape)
        parts = attention.attention_parts(len(q), q.shape[1] // head_dim, kv_heads)
        self._call(attention.attention, parts, q, out, rows.slots, rows.visible, rows.cos, *kv)
        return out

    def pack(self, weight: np.ndarray, bias: np.ndarray | None = None, int8: bool = False) -> Matrix:
        outputs, width = weight.shape
        weight, scale = int8_kernels.rounded(weight) if int8 else (weight, None)
        count, inputs = -(-len(weight) // PANEL), weight.shape[1]
        panels = self._allocate(count * inputs * PANEL * weight.itemsize).view(weight.dtype)
        panels = panels.reshape(count, inputs, PANEL)
        pack_panels(weight, panels)
        return Matrix(panels, None if bias is None else self.vector(bias), outputs, width, scale)

    def round(self, matrix: Matrix) -> Matrix:
        panels = matrix.stored
        copy = self._allocate(len(panels) * rounded.panel_bytes(matrix.inputs)).reshape(len(panels), -1)
        self._call(rounded.round_panels_for(panels.dtype.name), self._panel_parts(panels), panels, copy)
        return Matrix(copy, matrix.bias, matrix.outputs, matrix.inputs, rounded=True)

    def new_kv(self, kv_heads: int, slots: int, head_dim: int) -> KV:
        blocks = -(-slots // PANEL)
        shapes = (kv_heads, blocks, head_dim, PANEL), (kv_heads, -(-head_dim // PANEL), blocks * PANEL, PANEL)
        return KV(*(aligned(4 * int(np.prod(shape))).view(np.float32).reshape(shape) for shape in shapes))

    def move(self, cache: list[KV], sources: list[int], start: int) -> None:
        for slot, source in enumerate(sources, start):  # sources ascend, so none is overwritten before its turn
            if slot != source:
                for keys, values in cache:
                    keys[:, slot // PANEL, :, slot % PANEL] = keys[:, source // PANEL, :, source % PANEL]
                    values[:, :, slot] = values[:, :, source]

    def compile(self, forward: Forward) -> Forward:
        recorded: dict[tuple[int, int], tuple[Rows, Tape, np.ndarray, Array]] = {}

        def record(rows: Rows, cache: list[KV], n: int) -> tuple[Rows, Tape, np.ndarray, Array]:
            tape = self._recording.tape = Tape()
            try:
                inputs = Rows(*(array.copy() for array in rows))
                logits = forward(inputs, cache, n)
            finally:
                self._recording.tape = None
            return inputs, tape, np.array(tape.calls), logits

        def replay(rows: Rows, cache: list[KV], n: int) -> Array:
            shape = (len(rows.tokens), n)
            inputs, tape, calls, logits = recording = recorded.get(shape) or record(rows, cache, n)
            if shape[0] <= REPLAYED_ROWS:
                recorded[shape] = recording
            for fixed, array in zip(inputs, rows, strict=True):
                fixed[...] = array
            self._play(calls, tape.work, (forward, recording, list(cache)))
            return logits.copy()

        return replay

    def _call(self, function: Function, parts: int, *arrays: Array) -> None:
        """Add a call to the pass being recorded or, outside a pass, make it now."""
        tape = self._recording.tape or Tape()
        tape.add(function, parts, *arrays)
        if tape is not self._recording.tape:
            self._play(np.array(tape.calls), tape.work, arrays)

    def _play(self, calls: np.ndarray, work: int, memory: object) -> None:
        """Helpers hold on to the `memory` that the calls point into, in case Ctrl-C leaves them alone."""
        player, counters = compiled(play), new_counters(calls)
        if work >= THREADED_BYTES:
            with suppress(RuntimeError):  # the pool closes with the main thread; any other then plays alone
                for _ in range(self.threads - 1):
                    _helpers(self.threads - 1, os.getpid()).submit(lambda _: player(calls, counters), memory)
        player(calls, counters)

    def _empty(self, rows: int, columns: int) -> Array:
        return (self._recording.tape or Tape()).empty(rows, columns)

    def _parts(self, x: Array) -> int:
        return min(len(x), self.threads)

    def _panel_parts(self, panels: np.ndarray) -> int:
        return min(len(panels), self.threads * max(1, panels.nbytes // PART_BYTES // self.threads))

    def _allocate(self, size: int) -> np.ndarray:
        if size > ARENA_BYTES // 8:
            return aligned(size)
        with self._arena_lock:
            if size > len(self._arena):
                self._arena = aligned(ARENA_BYTES)
            memory, self._arena = self._arena[:size], self._arena[-(-size // 64) * 64 :]
        return memory


@cache
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so each process has a pool of its own."""
    return ThreadPoolExecutor(count, "minispec")


# Tapes hold the addresses of these, so they are made once and live for good.


@cache
def _constant(value: float) -> np.ndarray:
    return np.array([value], np.float32)


@cache
def _tables(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray | None]:
    """Where each column lies in a panel, and the float32 value of every bit pattern of a 2-byte type."""
    if dtype.itemsize == 4:
        return lanes(dtype.name), None
    with np.errstate(invalid="ignore"):  # some patterns are NaNs, which Arm reports
        return lanes(dtype.name), np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
