"""Finding a model's folder: on disk, in the Hugging Face cache, or by downloading it."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from minispec.common.errors import MinispecError, Notify
from minispec.common.files import about_model, file_names, read_json
from minispec.model.config import read_config
from minispec.model.shards import entry_file, require, shard_names

TEMPLATE = "chat_template.jinja"
USUAL = ("generation_config.json", "tokenizer_config.json", TEMPLATE)
OPTIONAL = (*USUAL, "special_tokens_map.json", "added_tokens.json")
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class HubUnreachableError(MinispecError):
    """The model may well exist, but can't be fetched from here."""


def locate(model: str, notify: Notify) -> Path:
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
    if folder := _cached(model):
        _complete(model, folder, notify)
        return folder
    with _hub_errors(model):
        return _download(model, notify)


def _cached(model: str) -> Path | None:
    """The model's folder in the cache, if that has its weights and its tokenizer."""
    config = hub.try_to_load_from_cache(model, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    with about_model(model, folder):
        present = file_names(folder)
        entry = entry_file(folder, present)
        whole = {entry, "tokenizer.json"} <= present and set(shard_names(folder, entry)) <= present
    return folder if whole else None


def _complete(model: str, folder: Path, notify: Notify) -> None:
    """Another program may have cached the weights but not the chat template, say. Then ask the hub, once."""
    unknown = {name for name in USUAL if hub.try_to_load_from_cache(model, name) is None}
    with about_model(model, folder):
        if read_json(folder / "tokenizer_config.json", optional=True).get("chat_template"):
            unknown.discard(TEMPLATE)
    if not unknown:
        return
    try:
        with _hub_errors(model):
            _fetch_optional(model, folder, _listing(model, folder.name, timeout=5))
    except MinispecError:
        effect = "; prompts are read as bare text" if TEMPLATE in unknown else ""
        notify(f"{model}: the cache has no {' or '.join(sorted(unknown))}, and none could be fetched{effect}")


def _download(model: str, notify: Notify) -> Path:
    files = _listing(model)
    with about_model(model):
        require(["config.json"], files)
    folder = Path(hub.hf_hub_download(model, "config.json")).parent  # named after the commit
    with about_model(model, folder):
        read_config(folder)  # refuse another architecture before gigabytes are fetched
        entry = entry_file(folder, files)
        require([entry, "tokenizer.json"], files)
        for name in {entry, "tokenizer.json"}:
            if name.endswith(".json"):
                hub.hf_hub_download(model, name)
        _fetch_optional(model, folder, files)
        shards = shard_names(folder, entry)
        require(shards, files)

    # Each file is asked for its size, since a mirror's listing may give none.
    shards = [name for name in shards if not (folder / name).exists()]
    size = sum(hub.get_hf_file_metadata(hub.hf_hub_url(model, name)).size or 0 for name in shards)
    if size > (free := shutil.disk_usage(folder).free):
        raise _cant_store(model, f"it needs {size / 1e6:,.0f} MB of disk space, and {free / 1e6:,.0f} MB is free")
    notify(f"Downloading {model}: {size / 1e6:,.0f} MB, once, to {folder.parents[2]}")
    for name in shards:  # last, so that a folder with all its weights is complete
        hub.hf_hub_download(model, name)
    return folder


def _listing(model: str, revision: str | None = None, timeout: float = 15) -> set[str]:
    return {file.rfilename for file in hub.model_info(model, revision=revision, timeout=timeout).siblings or []}


def _fetch_optional(model: str, folder: Path, files: set[str]) -> None:
    """Fetch those that the model has. Mark the rest as absent, in the way of the hub's own client."""
    absent = folder.parents[1] / ".no_exist" / folder.name
    for name in OPTIONAL:
        if name in files:
            hub.hf_hub_download(model, name, revision=folder.name)
        else:
            with suppress(OSError):  # a read-only cache is only asked about again
                absent.mkdir(parents=True, exist_ok=True)
                (absent / name).touch()


@contextmanager
def _hub_errors(model: str) -> Iterator[None]:
    try:
        yield
    except MinispecError:
        raise
    except GatedRepoError:
        raise MinispecError(f"{model} is gated: accept its terms on huggingface.co, then run `hf auth login`") from None
    except Exception as error:  # the HTTP library behind the hub's client varies, and so do its errors
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status in (401, 404):
            raise MinispecError(f"{model} is not a folder, and huggingface.co has no such public model") from None
        if isinstance(error, OSError) and error.filename:
            raise _cant_store(model, f"{error.strerror} ({error.filename})") from None
        # A failed write names no file, and the client's Xet downloader passes on only the error's words.
        for fault in map(os.strerror, DISK_FAULTS):
            if fault in str(error):
                raise _cant_store(model, fault) from None
        cause = f"refused it (HTTP {status})" if status else f"can't be reached ({type(error).__name__})"
        raise HubUnreachableError(f"{model} is not a folder or in the cache, and huggingface.co {cause}") from None


def _cant_store(model: str, cause: str) -> MinispecError:
    cache = hub.constants.HF_HUB_CACHE
    return MinispecError(f"{model} can't be stored in {cache}: {cause}; make room, or set HF_HOME to another disk")
