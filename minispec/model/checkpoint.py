"""A folder of Hugging Face safetensors: checked from its headers, then read a tensor at a time."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json
from minispec.model.config import Config, read_config

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
DTYPES: dict[str, np.dtype] = {"BF16": np.dtype(ml_dtypes.bfloat16), "F16": np.dtype("<f2"), "F32": np.dtype("<f4")}


class Header(NamedTuple):
    file: Path
    shape: tuple[int, ...]
    dtype: str
    offset: int


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.config = read_config(folder)
        stored = {name: header for file in weight_files(folder) for name, header in _headers(file).items()}
        self._headers = {}
        for name, shape in tensor_shapes(self.config).items():
            if name not in stored:
                raise MinispecError(f"{folder}: the tensor {name} is missing")
            header = self._headers[name] = stored[name]
            if header.dtype not in DTYPES:
                raise MinispecError(
                    f"{folder}: {name} is stored as {header.dtype}; "
                    "use a checkpoint in bfloat16, float16 or float32, not a quantised one"
                )
            if header.shape != shape:
                raise MinispecError(f"{folder}: {name} has the shape {header.shape}, but config.json implies {shape}")
        self.parameters = sum(math.prod(header.shape) for header in self._headers.values())
        self.bytes = sum(math.prod(h.shape) * DTYPES[h.dtype].itemsize for h in self._headers.values())

    def tensor(self, name: str) -> np.ndarray:
        """Mapped, not copied, so that threads can pack it straight from the file. Dropping it frees its pages."""
        file, shape, dtype, offset = self._headers[name]
        return np.asarray(np.memmap(file, DTYPES[dtype], "c", offset, shape))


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
    shapes = {"model.embed_tokens.weight": (config.vocabulary, hidden), "model.norm.weight": (hidden,)}
    if not config.tied:
        shapes["lm_head.weight"] = (config.vocabulary, hidden)
    return shapes | {f"model.layers.{i}.{name}": shape for i in range(config.layers) for name, shape in layer.items()}


def shard_names(folder: Path) -> list[str]:
    """The files that the index names, or the single file. Whatever else lies there is not the model."""
    if not (folder / INDEX).exists():
        return [WEIGHTS]
    with fields_of(folder / INDEX):
        names = sorted(set(read_json(folder / INDEX)["weight_map"].values()))
        if any(Path(name).name != name for name in names):
            raise ValueError("it names a file outside its folder")
    return names


def weight_files(folder: Path) -> list[Path]:
    files = [folder / name for name in shard_names(folder)]
    for file in files:
        if not file.is_file():
            raise no_weights(str(folder), file.name, [path.name for path in folder.iterdir()])
    return files


def no_weights(model: str, wanted: str, present: list[str]) -> MinispecError:
    if wanted == WEIGHTS and (pickles := [name for name in present if name.endswith((".bin", ".pt", ".pth"))]):
        return MinispecError(f"{model}: {pickles[0]} is a pickle, which can run code; convert it to safetensors")
    return MinispecError(f"{model}: the weights file {wanted} is missing")


def _headers(path: Path) -> dict[str, Header]:
    """safetensors checks the file, but doesn't tell where a tensor lies. The JSON that opens the file does."""
    try:
        with safe_open(path, "numpy") as checked, path.open("rb") as file:
            entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            named, start = {name: entries[name] for name in checked.keys()}, file.tell()  # noqa: SIM118  (not a dict)
        return {n: Header(path, tuple(e["shape"]), e["dtype"], start + e["data_offsets"][0]) for n, e in named.items()}
    except SafetensorError as error:
        raise MinispecError(f"{path} is truncated or damaged ({error}); download it again") from None
    except (OSError, MemoryError) as error:
        raise MinispecError(f"can't read {path}: {error}") from None
