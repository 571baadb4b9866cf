"""Methods and attributes that classes were released with, and that the lesson no longer needs."""

from types import ModuleType
from typing import Any

import numpy as np


def restore(module: ModuleType) -> None:
    if module.__name__ == "minispec.ops.backend":
        module.Ops._rotate = lambda self, x, rows: self.rope(x, rows)
        return
    module.Transformer.attend = _attend
    module.Transformer.mlp = _mlp
    module.Layer.qkv = property(lambda layer: layer.q.whole)
    module.Layer.gate_up = property(lambda layer: layer.gate.whole)
    module.Layer.head_gains = property(_head_gains)


def _attend(model: Any, x: Any, layer: Any, rows: Any, kv: Any) -> Any:
    return x + model.attention(model.ops.rms_norm(x, layer.attention_gain, model.config.eps), layer, rows, kv)


def _mlp(model: Any, x: Any, layer: Any) -> Any:
    return x + model.feed_forward(model.ops.rms_norm(x, layer.mlp_gain, model.config.eps), layer)


def _head_gains(layer: Any) -> Any:
    if layer.q_gain is None:
        return None
    heads, kv_heads = layer.q.outputs // len(layer.q_gain), layer.k.outputs // len(layer.k_gain)
    return np.stack([layer.q_gain] * heads + [layer.k_gain] * kv_heads)
