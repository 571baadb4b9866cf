"""From a checkpoint's named tensors to a transformer on a backend."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from minispec.model.config import Config
from minispec.model.transformer import Layer, Transformer
from minispec.ops.arrays import Matrix, Ops

Tensors = Callable[[str], np.ndarray]


def build(config: Config, tensor: Tensors, ops: Ops, vocabulary: int, int8: bool = False) -> Transformer:
    """Rows beyond `vocabulary` are padding. They are left out, so no padding id is ever emitted."""

    def table(name: str) -> Matrix:
        return ops.pack(tensor(f"{name}.weight")[:vocabulary], int8=int8)

    def projection(block: str, *names: str) -> Matrix:
        weight = _stacked([tensor(f"{block}.{name}_proj.weight") for name in names])
        biases = [tensor(f"{block}.{name}_proj.bias") for name in names if name in config.biased]
        return ops.pack(weight, _stacked(biases) if biases else None, int8)

    def head_gains(block: str) -> np.ndarray:
        q, k = (tensor(f"{block}.{name}_norm.weight")[None] for name in "qk")
        return _stacked([q] * config.heads + [k] * config.kv_heads)

    def layer(name: str) -> Layer:
        return Layer(
            attention_gain=ops.vector(tensor(f"{name}.input_layernorm.weight")),
            qkv=projection(f"{name}.self_attn", "q", "k", "v"),
            head_gains=ops.vector(head_gains(f"{name}.self_attn")) if config.head_norm else None,
            out=projection(f"{name}.self_attn", "o"),
            mlp_gain=ops.vector(tensor(f"{name}.post_attention_layernorm.weight")),
            gate_up=projection(f"{name}.mlp", "gate", "up"),
            down=projection(f"{name}.mlp", "down"),
        )

    # The largest tensors go first, while there is most room for their passing copies.
    embedding = table("model.embed_tokens")
    output = embedding if config.tied else table("lm_head")
    with ThreadPoolExecutor(ops.loaders) as pool:
        each = pool.map if ops.loaders > 1 else map
        layers = list(each(layer, [f"model.layers.{i}" for i in range(config.layers)]))
    return Transformer(config, ops, embedding, layers, ops.vector(tensor("model.norm.weight")), output)


def _stacked(tensors: list[np.ndarray]) -> np.ndarray:
    """One matrix from several. If their types differ it is float32, which holds any of them exactly."""
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = [tensor.astype(np.float32) for tensor in tensors]
    return np.concatenate(tensors) if len(tensors) > 1 else tensors[0]
