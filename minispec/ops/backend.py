"""What a backend does besides the mathematics: fusing operations, storing arrays and starting a pass.

This class is the `numpy` backend. The tuned backends subclass it, and are tested against it.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np
import psutil

from minispec.ops import rounding
from minispec.ops.arrays import KV, Array, ArrayOps, Rows
from minispec.ops.matrix import Matrix

Forward = Callable[[Rows, list[KV], int], Array]


class Ops(ArrayOps):
    tuned = False  # tuned backends are batch-invariant, and keep weights at their stored size
    loaders = 1  # threads that may call `pack` at once

    def __init__(self, xp: ModuleType = np) -> None:
        self.xp = xp
        self.name = xp.__name__
        self.backend = self  # whose arrays a pass's logits are; see eager.py

    # Fused operations. A tuned backend has a kernel for each, and model/fused.py calls them.

    def linear(self, x: Array, matrix: Matrix, residual: Array | None = None) -> Array:
        y = super().linear(x, matrix)
        return y if residual is None else residual + y

    def swiglu(self, gate_up: Array) -> Array:  # [rows, 2·mlp] -> [rows, mlp]
        gate, up = self.xp.split(gate_up, 2, axis=-1)
        return self.silu(gate) * up

    def norm_heads(self, qkv: Array, gains: Array, eps: float) -> Array:
        """RMSNorm on each query and key head, by `gains` [heads + kv_heads, head_dim]; values pass."""
        qk = qkv[:, : gains.size].reshape(len(qkv), *gains.shape)
        qk = self.rms_norm(qk, gains, eps).reshape(len(qkv), -1)
        return self.xp.concatenate([qk, qkv[:, gains.size :]], axis=1)

    def rope_and_store(self, qkv: Array, rows: Rows, kv: KV) -> Array:
        """Rotate queries and keys, write keys and values to the cache, and return the queries.

        [rows, (heads + 2·kv_heads)·head_dim] -> [rows, heads·head_dim]
        """
        kv_heads, _, head_dim = kv.keys.shape
        heads = qkv.reshape(len(qkv), -1, head_dim)
        q, k, v = heads[:, : -2 * kv_heads], heads[:, -2 * kv_heads : -kv_heads], heads[:, -kv_heads:]
        self.store(self.rope(k, rows), v, rows, kv)
        return self.rope(q, rows).reshape(len(qkv), -1)

    # Storage. A tuned backend lays out its matrices and its caches as its kernels like.

    def vector(self, values: np.ndarray) -> Array:
        return self.xp.asarray(values.astype(np.float32))

    def pack(self, weight: np.ndarray, bias: np.ndarray | None = None, int8: bool = False) -> Matrix:
        """Take in a checkpoint's [outputs, inputs] matrix. Only a tuned backend gains from `int8`."""
        return Matrix(self.vector(weight), None if bias is None else self.vector(bias), *weight.shape)

    def round(self, matrix: Matrix) -> Matrix:
        """A rounded copy of a matrix that was packed without `int8`, for `linear` alone."""
        weight = rounding.restored(*rounding.round_weights(matrix.stored), matrix.inputs)
        return Matrix(weight, matrix.bias, matrix.outputs, matrix.inputs, rounded=True)

    def new_kv(self, kv_heads: int, slots: int, head_dim: int) -> KV:
        return KV(*(self.xp.zeros((kv_heads, slots, head_dim), np.float32) for _ in range(2)))

    def move(self, cache: list[KV], sources: list[int], start: int) -> None:
        """Copy the keys and values in the slots `sources` to the slots from `start` on."""
        index = self.xp.asarray(sources)
        for kv in cache:
            for array in kv:
                array[:, start : start + len(sources)] = array[:, index]

    def release(self) -> None:
        """Called once a layer's outgrown cache has been dropped, for a backend that pools its memory."""

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available

    # Starting a pass, and reading its result.

    def compile(self, forward: Forward) -> Forward:
        """`forward` for rows on the host and one set of cache arrays. A tuned backend replays passes."""
        return lambda rows, cache, n: forward(Rows(*map(self.xp.asarray, rows)), cache, n)

    def top(self, scores: Array, count: int) -> list[dict[int, float]]:
        """For each row, the `count` best tokens with their scores, best first. It waits for a GPU once."""
        scores, each_row, found = scores.copy(), self.xp.arange(len(scores)), []
        for _ in range(min(count, scores.shape[1])):
            best = scores.argmax(axis=1)
            found.append(self.xp.stack([best.astype(np.float32), scores[each_row, best].astype(np.float32)], axis=1))
            scores[each_row, best] = -np.inf
        rows = self.xp.stack(found, axis=1).tolist()
        return [{int(token): score for token, score in row if score > -np.inf} for row in rows]
