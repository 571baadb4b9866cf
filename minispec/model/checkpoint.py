"""A model's tensors, matched with its config as transformers matches them, then read one at a time."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from minispec.common.errors import MinispecError, Notify, ignore
from minispec.common.files import file_names
from minispec.model.config import Config, read_config, read_generation_config
from minispec.model.shards import DTYPES, INDEX, WEIGHTS, Header, entry_file, read_headers, require, shard_names

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Checkpoint:
    """Making one checks every tensor's name, type and shape from the files' headers."""

    def __init__(self, folder: Path, note: Notify = ignore) -> None:
        present = file_names(folder)
        require(["config.json"], present)
        config = read_config(folder, note)
        self.generation_config = read_generation_config(folder)
        stored = _stored(folder, present, config, note)
        self.config = _settle_tying(config, stored, note)
        self._shapes = tensor_shapes(self.config)
        self._headers = _match(self._shapes, stored, note)
        _note_unused(sorted(stored.keys() - self._shapes.keys()), config.layers, note)
        self.parameters = sum(math.prod(header.shape) for header in self._headers.values())
        self.bytes = sum(math.prod(h.shape) * DTYPES[h.dtype].itemsize for h in self._headers.values())

    def tensor(self, name: str) -> np.ndarray:
        if name not in self._headers:  # a bias that the files lack
            return np.zeros(self._shapes[name], np.float32)
        return self._headers[name].mapped()


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Every tensor that the transformer reads, under its Hugging Face name."""
    hidden, mlp = config.hidden, config.mlp
    q, kv = config.heads * config.head_dim, config.kv_heads * config.head_dim
    projections = {
        "self_attn": {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)},
        "mlp": {"gate": (mlp, hidden), "up": (mlp, hidden), "down": (hidden, mlp)},
    }
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
    }
    for block, matrices in projections.items():
        layer |= {f"{block}.{name}_proj.weight": shape for name, shape in matrices.items()}
        layer |= {f"{block}.{name}_proj.bias": shape[:1] for name, shape in matrices.items() if name in config.biased}
    if config.head_norm:
        layer |= {f"self_attn.{name}_norm.weight": (config.head_dim,) for name in "qk"}
    shapes = {EMBEDDING: (config.vocabulary, hidden), "model.norm.weight": (hidden,)}
    if not config.tied:
        shapes[HEAD] = (config.vocabulary, hidden)
    return shapes | {f"model.layers.{i}.{name}": shape for i in range(config.layers) for name, shape in layer.items()}


def _stored(folder: Path, present: set[str], config: Config, note: Notify) -> dict[str, Header]:
    """Every tensor in the model's files, under the name that the transformer knows it by."""
    entry = entry_file(folder, present)
    require([entry], present)
    shards = shard_names(folder, entry)
    require(shards, present)
    if entry == WEIGHTS and INDEX in present:
        note(f"there is both {WEIGHTS} and an index of shards; the single file is used")

    known, stored = tensor_shapes(replace(config, tied=False)), {}
    for shard in shards:
        for name, header in read_headers(folder / shard).items():
            # A model saved without its head lacks one "model.", and a model saved inside a wrapper has one too many.
            spellings = (name, f"model.{name}", name.removeprefix("model."))
            stored[next((spelling for spelling in spellings if spelling in known), name)] = header
    return stored


def _settle_tying(config: Config, stored: dict[str, Header], note: Notify) -> Config:
    """A tied matrix may be stored under either name or both. It is left in `stored` as the embedding alone."""
    if not config.tied or HEAD not in stored:
        return config
    if EMBEDDING in stored and not _equal(stored[EMBEDDING], stored[HEAD]):
        note(f"config.json ties the output matrix to the embedding, but a different {HEAD} is stored, and is used")
        return replace(config, tied=False)
    stored.setdefault(EMBEDDING, stored.pop(HEAD))
    return config


def _equal(a: Header, b: Header) -> bool:
    if a.shape != b.shape or not a.shape or a.dtype not in DTYPES or b.dtype not in DTYPES:
        return False
    blocks = zip(np.array_split(a.mapped(), 64), np.array_split(b.mapped(), 64), strict=True)
    return all(np.array_equal(x.astype(np.float32), y.astype(np.float32)) for x, y in blocks)


def _match(shapes: dict[str, tuple[int, ...]], stored: dict[str, Header], note: Notify) -> dict[str, Header]:
    """transformers makes a missing bias zero, and so do we. It makes a missing matrix random, which we refuse."""
    missing = [name for name in shapes if name not in stored]
    for name in missing:
        if not name.endswith(".bias"):
            prefixed = [other for other in stored if other.endswith(f".{name}")]
            hint = f"; there is {prefixed[0]}, so save the model without its wrapper" if prefixed else ""
            raise MinispecError(f"the tensor {name} is missing{hint}")
    if missing:
        note(f"config.json asks for biases that aren't stored, such as {missing[0]}; they are taken as zero")
    headers = {name: stored[name] for name in shapes if name in stored}
    for name, header in headers.items():
        if header.dtype not in DTYPES:
            raise MinispecError(
                f"{name} is stored as {header.dtype}; "
                "use a checkpoint in bfloat16, float16 or float32, not a quantised one"
            )
        if header.shape != shapes[name]:
            raise MinispecError(f"{name} has the shape {header.shape}, but config.json implies {shapes[name]}")
    return headers


def _note_unused(names: list[str], layers: int, note: Notify) -> None:
    others, stored_layers = [], layers
    for name in names:
        if (layer := re.search(r"layers\.(\d{1,9})\.", name)) and int(layer[1]) >= layers:
            stored_layers = max(stored_layers, int(layer[1]) + 1)
        elif not name.endswith("rotary_emb.inv_freq"):  # old checkpoints store RoPE's frequencies
            others.append(name)
    if stored_layers > layers:
        note(f"config.json says {layers} layers, but {stored_layers} are stored; only the first {layers} are used")
    if others:
        more = f" and {len(others) - 1} more" if others[1:] else ""
        note(f"config.json has no place for the tensor {others[0]}{more}; the model runs without")
