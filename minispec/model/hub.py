"""Finding a model's folder: on disk, in the Hugging Face cache, or by downloading it."""

from collections.abc import Callable
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from minispec.common.errors import MinispecError
from minispec.model.checkpoint import INDEX, no_weights, shard_names
from minispec.model.config import read_config

REQUIRED = ("config.json", "tokenizer.json")
OPTIONAL = ("generation_config.json", "tokenizer_config.json", "chat_template.jinja", INDEX)


class HubUnreachableError(MinispecError):
    """The model may well exist, but can't be fetched from here."""


def locate(model: str, notify: Callable[[str], None]) -> Path:
    """The folder of `model`, which is a path or a Hugging Face name. A cached model needs no network."""
    path = Path(model).expanduser()
    if model and path.is_dir():
        return path
    if path.is_file():
        raise MinispecError(f"{model} is a file; give the folder that holds config.json and the safetensors")
    try:
        validate_repo_id(model)
    except HFValidationError:
        raise MinispecError(f"{model!r} is neither a folder nor a Hugging Face name such as owner/model") from None
    return _cached(model) or _fetched(model, notify)


def _cached(model: str) -> Path | None:
    config = hub.try_to_load_from_cache(model, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if all((folder / name).exists() for name in (*REQUIRED, *shard_names(folder))) else None


def _fetched(model: str, notify: Callable[[str], None]) -> Path:
    try:
        return _download(model, notify)
    except MinispecError:
        raise
    except GatedRepoError:
        raise MinispecError(f"{model} is gated: accept its terms on huggingface.co, then run `hf auth login`") from None
    except Exception as error:  # the HTTP library behind the hub's client varies, and so do its errors
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status in (401, 404):
            raise MinispecError(f"{model} is not a folder, and huggingface.co has no such public model") from None
        if isinstance(error, OSError) and error.filename:
            raise MinispecError(f"can't store {model} in {error.filename}: {error.strerror}") from None
        cause = f"refused it (HTTP {status})" if status else f"can't be reached ({type(error).__name__})"
        raise HubUnreachableError(f"{model} is not a folder or in the cache, and huggingface.co {cause}") from None


def _download(model: str, notify: Callable[[str], None]) -> Path:
    files = {file.rfilename for file in hub.model_info(model, timeout=15).siblings or []}
    if "config.json" not in files:
        raise MinispecError(f"{model} has no config.json; use a model in transformers' safetensors format")
    folder = Path(hub.hf_hub_download(model, "config.json")).parent
    read_config(folder)  # refuse another architecture before gigabytes are fetched
    for name in files & {*REQUIRED, *OPTIONAL}:
        hub.hf_hub_download(model, name)
    shards = shard_names(folder)
    for name in shards:
        if name not in files:
            raise no_weights(model, name, sorted(files))
    # Each file is asked for its size, since a mirror's listing may give none.
    size = sum(hub.get_hf_file_metadata(hub.hf_hub_url(model, name)).size or 0 for name in shards)
    notify(f"Downloading {model}: {size / 1e6:,.0f} MB, once, to {folder.parents[2]}")
    for name in shards:  # last, so that a folder with all its weights is complete
        hub.hf_hub_download(model, name)
    return folder
