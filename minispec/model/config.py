"""A model's shape, read from its config.json."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json

FAMILIES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}


@dataclass(frozen=True, eq=False)
class Config:
    vocabulary: int  # as stored, padding included
    hidden: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    context: int
    frequencies: np.ndarray  # [head_dim / 2] float32: RoPE's radians per position
    eps: float = 1e-6
    tied: bool = False  # the output matrix is the embedding
    biased: tuple[str, ...] = ()  # the projections that have a bias
    head_norm: bool = False
    eos: frozenset[int] = frozenset()
    without_rope: frozenset[int] = frozenset()  # the numbers of the layers that have no RoPE


def read_config(folder: Path) -> Config:
    path = folder / "config.json"
    raw = read_json(path)
    with fields_of(path):
        _refuse_unsupported(raw, path)
        hidden, heads = _size(raw, "hidden_size"), _size(raw, "num_attention_heads")
        kv_heads, head_dim = _size(raw, "num_key_value_heads", heads), _size(raw, "head_dim", hidden // heads)
        if heads % kv_heads or head_dim % 2:
            raise ValueError("num_key_value_heads must divide num_attention_heads, and head_dim be even")
        return Config(
            vocabulary=_size(raw, "vocab_size"),
            hidden=hidden,
            mlp=_size(raw, "intermediate_size"),
            layers=_size(raw, "num_hidden_layers"),
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            context=_size(raw, "max_position_embeddings"),
            frequencies=_frequencies(raw, head_dim, path),
            eps=float(raw.get("rms_norm_eps", 1e-6)),
            tied=bool(raw.get("tie_word_embeddings")),
            biased=_biased(raw),
            head_norm=raw["model_type"] == "qwen3",
            eos=_eos(folder / "generation_config.json") or _eos(path),
        )


def _refuse_unsupported(raw: dict[str, Any], path: Path) -> None:
    family = raw["model_type"]
    if family not in FAMILIES:
        raise MinispecError(f"{path}: the architecture {family!r} isn't supported; use one of {', '.join(FAMILIES)}")
    if (architectures := raw.get("architectures")) and FAMILIES[family] not in architectures:
        raise MinispecError(f"{path}: the architecture {architectures[0]!r} isn't supported; use a {FAMILIES[family]}")
    if raw.get("quantization_config") or raw.get("quantization"):
        raise MinispecError(f"{path}: the checkpoint is quantised; use its bfloat16, float16 or float32 original")
    if raw.get("hidden_act", "silu") not in ("silu", "swish"):
        raise MinispecError(f"{path}: hidden_act {raw['hidden_act']!r} isn't supported, only 'silu'")
    if raw.get("use_sliding_window") or "sliding_attention" in (raw.get("layer_types") or ()):
        raise MinispecError(f"{path}: sliding-window attention isn't supported")


def _size(raw: dict[str, Any], key: str, default: int | None = None) -> int:
    value = raw[key] if default is None else raw.get(key) or default
    if type(value) is not int or value < 1:
        raise ValueError(f"{key} is {value!r}, not a positive whole number")
    return value


def _biased(raw: dict[str, Any]) -> tuple[str, ...]:
    if raw["model_type"] == "qwen2":
        return ("q", "k", "v")
    attention = ("q", "k", "v", "o") if raw.get("attention_bias") else ()
    return attention + (("gate", "up", "down") if raw.get("mlp_bias") else ())


def _eos(path: Path) -> frozenset[int]:
    ids = read_json(path, optional=True).get("eos_token_id")
    with fields_of(path):
        return frozenset(int(i) for i in (ids if isinstance(ids, list) else [ids]) if i is not None)


def _frequencies(raw: dict[str, Any], head_dim: int, path: Path) -> np.ndarray:
    # transformers 5 writes `rope_parameters`; before it, `rope_theta` and `rope_scaling`.
    scaling = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
    rope = {"rope_theta": 10000.0, **raw, **(raw.get("rope_parameters") or {}), **scaling}
    kind = scaling.get("rope_type", scaling.get("type", "default"))
    if kind not in ("default", "llama3"):
        raise MinispecError(f"{path}: the RoPE type {kind!r} isn't supported, only 'default' and 'llama3'")
    if rope.get("partial_rotary_factor") not in (None, 1):
        raise MinispecError(f"{path}: RoPE on part of a head (partial_rotary_factor) isn't supported")
    if not (theta := float(rope["rope_theta"])) > 0:
        raise ValueError(f"rope_theta is {theta}, not a positive number")
    frequencies = theta ** -(np.arange(0, head_dim, 2) / head_dim)
    if kind == "llama3":
        # Pairs that turn often within the original context stay; slow ones are slowed by `factor`.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
        stays = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        frequencies *= stays + (1 - stays) / rope["factor"]
    return frequencies.astype(np.float32)
