"""The forward pass of transformer.py as the tuned backends run it: the same steps, fused into fewer kernels."""

from typing import NamedTuple

import numpy as np

from minispec.model.transformer import Layer, Transformer
from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.backend import Ops
from minispec.ops.eager import EagerOps
from minispec.ops.edits import ARRAY_CODE, TRANSFORMER, is_edited
from minispec.ops.matrix import Matrix


def edited_method(model: Transformer) -> str | None:
    """The first method that no longer does what the kernels do."""
    for cls, known in ((type(model), TRANSFORMER), (Ops, ARRAY_CODE)):
        for method in known:
            if is_edited(cls, method, known):
                return method
    return None


def can_fuse(model: Transformer) -> bool:
    """Whether the model is on a tuned backend, with its matrices still grouped as they were stored."""
    groups = [group for layer in model.layers for group in ((layer.q, layer.k, layer.v), (layer.gate, layer.up))]
    return type(model.ops) is EagerOps and all(map(_make_a_whole, groups))


def _make_a_whole(parts: tuple[Matrix, ...]) -> bool:
    whole, first = parts[0].whole, 0
    for part in parts:
        if whole is None or part.whole is not whole or part.first != first:
            return False
        first += part.outputs
    return True


class _Gains(NamedTuple):
    """A layer's, in the backend's memory."""

    attention: Array
    heads: Array | None  # [heads + kv_heads, head_dim]
    mlp: Array


class FusedForward:
    """It is run once for each shape of pass, on arrays that hold no numbers yet, and its kernels are replayed."""

    def __init__(self, model: Transformer) -> None:
        self._model, self._ops = model, model.ops.backend
        self._gains = [self._gains_of(layer) for layer in model.layers]
        self._final_gain = self._ops.vector(model.final_gain)
        self._no_rotation: dict[int, dict[str, Array]] = {}  # recorded passes point into these

    def __call__(self, rows: Rows, cache: list[KV], n: int) -> Array:
        model, ops, eps = self._model, self._ops, self._model.config.eps
        x = ops.embed(model.embedding, rows.tokens)
        for layer, gains, kv in zip(model.layers, self._gains, cache, strict=True):
            assert layer.q.whole and layer.gate.whole
            qkv = ops.linear(ops.rms_norm(x, gains.attention, eps), layer.q.whole)
            if gains.heads is not None:
                qkv = ops.norm_heads(qkv, gains.heads, eps)
            q = ops.rope_and_store(qkv, rows if layer.rope else self._unrotated(rows), kv)
            x = ops.linear(ops.attention(q, rows, kv), layer.out, residual=x)
            gate_up = ops.linear(ops.rms_norm(x, gains.mlp, eps), layer.gate.whole)
            x = ops.linear(ops.swiglu(gate_up), layer.down, residual=x)
        return ops.linear(ops.rms_norm(x[-n:], self._final_gain, eps), model.output)

    def _gains_of(self, layer: Layer) -> _Gains:
        config, vector, heads = self._model.config, self._ops.vector, None
        if layer.q_gain is not None:
            heads = vector(np.array([layer.q_gain] * config.heads + [layer.k_gain] * config.kv_heads))
        return _Gains(vector(layer.attention_gain), heads, vector(layer.mlp_gain))

    def _unrotated(self, rows: Rows) -> Rows:
        """For a layer without RoPE: every angle is 0."""
        count = len(rows.tokens)
        if count not in self._no_rotation:
            ones = np.ones(rows.cos.shape)
            self._no_rotation[count] = {"cos": self._ops.vector(ones), "sin": self._ops.vector(0 * ones)}
        return rows._replace(**self._no_rotation[count])
