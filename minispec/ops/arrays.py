"""Every operation of the transformer in plain array code, run by NumPy or by CuPy.

This is the definition. The tuned backends subclass it, and are tested against it.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import psutil

Array = Any  # NumPy's or CuPy's; float32 unless a comment says otherwise


class Matrix(NamedTuple):
    """The weights of a linear layer, laid out as the backend that packed them likes."""

    weight: Array  # here [outputs, inputs]
    bias: Array | None  # [outputs]
    outputs: int
    inputs: int
    scale: Array | None = None  # [outputs], for weights rounded to int8


class KV(NamedTuple):
    """One layer's cache, laid out as the backend that made it likes."""

    keys: Array  # here [kv_heads, slots, head_dim]
    values: Array


class Rows(NamedTuple):
    """The new tokens of one pass. Each sees the whole cache before them, and some of the others."""

    tokens: Array  # [rows] int32
    slots: Array  # [rows] int32, consecutive: where in the cache each row's key and value go
    visible: Array  # [rows, rows] bool: row i sees row j, never j > i
    cos: Array  # [rows, head_dim / 2]: RoPE's angles at each row's position
    sin: Array


Forward = Callable[[Rows, list[KV], int], Array]


class Ops:
    tuned = False  # tuned backends are batch-invariant, and keep weights at their stored size
    loaders = 1  # threads that may call `pack` at once

    def __init__(self, xp: ModuleType = np) -> None:
        self.xp = xp
        self.name = xp.__name__

    def embed(self, table: Matrix, tokens: Array) -> Array:  # [rows] -> [rows, hidden]
        return table.weight[tokens]

    def rms_norm(self, x: Array, gain: Array, eps: float) -> Array:  # [..., n] -> [..., n]
        return x / self.xp.sqrt((x * x).mean(axis=-1, keepdims=True) + eps) * gain

    def linear(self, x: Array, matrix: Matrix, residual: Array | None = None) -> Array:
        """[rows, inputs] -> [rows, outputs]. Reading the weights is nearly all of a pass's time."""
        y = x @ matrix.weight.T
        if matrix.bias is not None:
            y = y + matrix.bias
        return y if residual is None else residual + y

    def swiglu(self, gate_up: Array) -> Array:  # [rows, 2·mlp] -> [rows, mlp]
        gate, up = self.xp.split(gate_up, 2, axis=-1)
        sigmoid = 0.5 + 0.5 * self.xp.tanh(0.5 * gate)  # unlike 1 / (1 + e^−x), it can't overflow
        return gate * sigmoid * up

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
        kv.keys[:, rows.slots] = self._rotate(k, rows).swapaxes(0, 1)
        kv.values[:, rows.slots] = v.swapaxes(0, 1)
        return self._rotate(q, rows).reshape(len(qkv), -1)

    def _rotate(self, x: Array, rows: Rows) -> Array:  # [rows, heads, head_dim]
        """RoPE: element i of each half of a head make a point, turned by an angle set by the position."""
        a, b = self.xp.split(x, 2, axis=-1)
        cos, sin = rows.cos[:, None], rows.sin[:, None]
        return self.xp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    def attention(self, q: Array, rows: Rows, kv: KV) -> Array:  # [rows, heads·head_dim] -> the same
        """Each query averages the values that it may see. A group of query heads shares a kv head."""
        xp, n, end = self.xp, len(q), int(rows.slots[-1]) + 1
        kv_heads, _, head_dim = kv.keys.shape
        keys, values = kv.keys[:, None, :end], kv.values[:, None, :end]  # [kv_heads, 1, end, head_dim]
        q = q.reshape(n, kv_heads, -1, head_dim).transpose(1, 2, 0, 3)  # [kv_heads, group, rows, head_dim]
        scores = q @ keys.swapaxes(-1, -2) * head_dim**-0.5  # [kv_heads, group, rows, end]
        scores[..., -n:] = xp.where(rows.visible, scores[..., -n:], -np.inf)
        weights = xp.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = weights @ values / weights.sum(axis=-1, keepdims=True)
        return mixed.transpose(2, 0, 1, 3).reshape(n, -1)

    # The rest is storage: where weights and caches live, and how a pass is started.

    def vector(self, values: np.ndarray) -> Array:
        return self.xp.asarray(values.astype(np.float32))

    def pack(self, weight: np.ndarray, bias: np.ndarray | None = None, int8: bool = False) -> Matrix:
        """Take in a checkpoint's [outputs, inputs] matrix. Only a tuned backend gains from `int8`."""
        return Matrix(self.vector(weight), None if bias is None else self.vector(bias), *weight.shape)

    def new_kv(self, kv_heads: int, slots: int, head_dim: int) -> KV:
        return KV(*(self.xp.zeros((kv_heads, slots, head_dim), np.float32) for _ in range(2)))

    def move(self, cache: list[KV], sources: list[int], start: int) -> None:
        """Copy the keys and values in the slots `sources` to the slots from `start` on."""
        index = self.xp.asarray(sources)
        for kv in cache:
            for array in kv:
                array[:, start : start + len(sources)] = array[:, index]

    def compile(self, forward: Forward) -> Forward:
        """`forward` for rows on the host and one set of cache arrays. A tuned backend replays passes."""
        return lambda rows, cache, n: forward(Rows(*map(self.xp.asarray, rows)), cache, n)

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available
