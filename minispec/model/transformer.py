"""A Llama-style transformer. Draft and target are this same code with different weights."""

from dataclasses import dataclass

import numpy as np

from minispec.model.config import Config
from minispec.ops.arrays import KV, Array, Matrix, Ops, Rows


@dataclass(frozen=True)
class Layer:
    attention_gain: Array  # [hidden]
    qkv: Matrix  # hidden -> (heads + 2·kv_heads)·head_dim: three projections read as one
    head_gains: Array | None  # [heads + kv_heads, head_dim], in Qwen3 only
    out: Matrix  # heads·head_dim -> hidden
    mlp_gain: Array  # [hidden]
    gate_up: Matrix  # hidden -> 2·mlp
    down: Matrix  # mlp -> hidden


@dataclass(frozen=True)
class Transformer:
    """Weights that never change. All that depends on a text is in the cache that a pass is given."""

    config: Config
    ops: Ops
    embedding: Matrix  # a row of `hidden` numbers for each token
    layers: list[Layer]
    final_gain: Array  # [hidden]
    output: Matrix  # hidden -> vocabulary; often the embedding itself

    def forward(self, rows: Rows, cache: list[KV], n: int) -> Array:
        """Write the rows to the cache, and return the logits of the last n: [n, vocabulary]."""
        x = self.ops.embed(self.embedding, rows.tokens)  # [rows, hidden]
        for layer, kv in zip(self.layers, cache, strict=True):
            x = self.attend(x, layer, rows, kv)
            x = self.mlp(x, layer)
        x = self.ops.rms_norm(x[-n:], self.final_gain, self.config.eps)
        return self.ops.linear(x, self.output)

    def attend(self, x: Array, layer: Layer, rows: Rows, kv: KV) -> Array:  # [rows, hidden] -> the same
        """The only place where a token learns of the others."""
        ops, eps = self.ops, self.config.eps
        qkv = ops.linear(ops.rms_norm(x, layer.attention_gain, eps), layer.qkv)
        if layer.head_gains is not None:
            qkv = ops.norm_heads(qkv, layer.head_gains, eps)
        q = ops.rope_and_store(qkv, rows, kv)
        return ops.linear(ops.attention(q, rows, kv), layer.out, residual=x)

    def mlp(self, x: Array, layer: Layer) -> Array:  # [rows, hidden] -> the same
        ops = self.ops
        gate_up = ops.linear(ops.rms_norm(x, layer.mlp_gain, self.config.eps), layer.gate_up)
        return ops.linear(ops.swiglu(gate_up), layer.down, residual=x)

    def rows(self, tokens: list[int], start: int, visible: np.ndarray) -> Rows:
        """Describe a pass over `tokens`, after `start` cached ones.

        A row's position is the number of tokens that it sees before itself. That makes a chain
        (`visible` is a triangle) and a tree of guesses (a row sees its ancestors) the same call.
        """
        positions = start + visible.sum(axis=1) - 1
        # The models were trained on angles rounded to float32, so round them likewise.
        angles = (positions.astype(np.float32)[:, None] * self.config.frequencies).astype(np.float64)
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        slots = np.arange(start, start + len(tokens), dtype=np.int32)
        return Rows(np.array(tokens, np.int32), slots, visible, cos, sin)
