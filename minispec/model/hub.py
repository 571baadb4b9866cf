"""Finding a model's folder: on disk, in the Hugging Face cache, or by downloading it."""

import glob
import shutil
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from threading import Thread
from typing import TypeVar

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RepositoryNotFoundError

from minispec.common.errors import MinispecError, Notify
from minispec.common.files import about_model, file_names, read_json, read_text, refuse_impostor
from minispec.model.config import is_head_config, read_config
from minispec.model.hub_errors import HubUnreachableError, cant_store, host, hub_errors
from minispec.model.shards import ADAPTER, INDEX, WEIGHTS, entry_file, require, shard_names

__all__ = ["HubUnreachableError", "locate", "may_lack_template"]

T = TypeVar("T")
TEMPLATE, MORE_TEMPLATES = "chat_template.jinja", "additional_chat_templates/{}.jinja"
USUAL = ("generation_config.json", "tokenizer_config.json", TEMPLATE)
OPTIONAL = (*USUAL, "special_tokens_map.json", "added_tokens.json", ADAPTER)
PATIENCE = 8  # seconds for the answer to a small request


def locate(model: str, notify: Notify) -> Path:
    """The folder of a model or a head, from its path or its Hugging Face name. A cached one needs no network."""
    path = Path(model).expanduser()
    if model and path.is_dir():
        return path
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            refuse_impostor(path, file.read(200))
        raise MinispecError(f"{model} is a file; give the folder that holds config.json and the safetensors")
    try:
        folder = _cached(model)
    except HFValidationError:
        raise MinispecError(f"{model!r} is neither a folder nor a Hugging Face name such as owner/model") from None
    if folder is None:
        with hub_errors(model):
            return _Repository(model, notify, PATIENCE).download()
    if unknown := _unknown(model, folder):
        try:
            with hub_errors(model):
                _Repository(model, notify, patience=3).complete(folder)
        except MinispecError:
            notify(f"{model}: the cache has no {' or '.join(unknown)}, and {host()} couldn't say if the model has")
    return folder


def may_lack_template(model: str, folder: Path) -> bool:
    """Whether a model that `locate` has found may have a chat template that isn't in its folder."""
    return not Path(model).expanduser().is_dir() and bool(
        {TEMPLATE, "tokenizer_config.json"} & {*_unknown(model, folder)}
    )


def _cached(model: str) -> Path | None:
    """The model's folder in the cache, if that has its weights and its tokenizer."""
    config = hub.try_to_load_from_cache(model, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    with about_model(model, folder):
        present = file_names(folder)
        entry = entry_file(folder, present)
        whole = {entry, *_tokenizer(folder)} <= present and set(shard_names(folder, entry)) <= present
    return folder if whole else None


def _tokenizer(folder: Path) -> list[str]:
    return [] if is_head_config(read_json(folder / "config.json")) else ["tokenizer.json"]


def _unknown(model: str, folder: Path) -> list[str]:
    """What the model may have and the cache lacks. Another program may have fetched no chat template, say."""
    unknown = [name for name in USUAL if hub.try_to_load_from_cache(model, name) is None]
    with about_model(model, folder):
        if (folder / ".gitattributes").exists() or not _tokenizer(folder):  # only a whole download has that file
            return []
        if read_json(folder / "tokenizer_config.json", optional=True).get("chat_template"):
            unknown = [name for name in unknown if name != TEMPLATE]
    with suppress(OSError, ValueError):
        if unknown:
            return [name for name in read_text(_receipt(model, folder)).splitlines() if not (folder / name).exists()]
    return unknown


def _receipt(model: str, folder: Path) -> Path:
    """Our list of the optional files that this commit has. It lies where the hub's client keeps libraries' files."""
    return hub.cached_assets_path("minispec", model) / f"{folder.name}.txt"


class _Repository:
    """A model on the hub, or on a mirror. Some mirrors serve only files, and have all or some of /api missing."""

    def __init__(self, model: str, notify: Notify, patience: float) -> None:
        self._model, self._notify, self._patience = model, notify, patience
        self._has_waited = False

    def download(self) -> Path:
        model, files = self._model, self._files()
        if not files:
            raise HubUnreachableError(f"{model} is not a folder, and {host()} has no such public model; check the name")
        with about_model(model):
            require(["config.json"], files)
        folder = Path(self._ask(lambda: hub.hf_hub_download(model, "config.json"))).parent  # named after the commit
        with about_model(model, folder):
            if tokenizer := _tokenizer(folder):
                read_config(folder)  # refuse another architecture before gigabytes are fetched
            entry = entry_file(folder, files)
            require([entry, *tokenizer], files)
            if entry.endswith(".json"):
                self._ask(lambda: hub.hf_hub_download(model, entry, revision=folder.name))
            shards = [name for name in shard_names(folder, entry) if not (folder / name).exists()]
            found = {name: metadata for name in shards if (metadata := self._metadata(name, folder.name))}
            require(shards, found)

        size = sum(metadata.size or 0 for metadata in found.values())
        if size > (free := shutil.disk_usage(folder).free):
            raise cant_store(model, f"it needs {size / 1e6:,.0f} MB of disk space, and {free / 1e6:,.0f} MB is free")
        # A mirror may pass on the address of Hugging Face's own Xet storage, which is as far out of reach as the hub.
        by_xet = not hub.constants.HF_HUB_DISABLE_XET and any(metadata.xet_file_data for metadata in found.values())
        hint = "; if it stalls, set HF_HUB_DISABLE_XET=1" if by_xet else ""
        self._notify(f"Downloading {model}: {size / 1e6:,.0f} MB from {host()}, once, to {folder.parents[2]}{hint}")
        self._fetch(folder, files, [*tokenizer, *shards])
        return folder

    def complete(self, folder: Path) -> None:
        if files := self._files(folder.name):
            return self._fetch(folder, files, [])
        raise HubUnreachableError(f"{host()} doesn't have {self._model}")

    def _fetch(self, folder: Path, files: set[str], needed: list[str]) -> None:
        """The `needed` files, and whichever of the optional ones the model has."""
        model, commit = self._model, folder.name
        optional = sorted(name for name in files if name in OPTIONAL or fnmatch(name, MORE_TEMPLATES.format("*")))
        if self._from_api(lambda: [file.path for file in hub.list_repo_tree(model, revision=commit)]):
            hub.snapshot_download(model, revision=commit, allow_patterns=[*map(glob.escape, optional + needed)])
        else:  # snapshot_download can't do without that listing
            for name in optional + needed:
                hub.hf_hub_download(model, name, revision=commit)
        with suppress(OSError, ValueError):  # without it, the hub is only asked again
            _receipt(model, folder).write_text("\n".join(optional), encoding="utf-8")

    def _files(self, commit: str | None = None) -> set[str]:
        """The model's files. Where there is no listing, those of the names that we know."""
        self._metadata("config.json", commit)  # every mirror serves files, so an error here has the real cause
        info = self._from_api(lambda: hub.model_info(self._model, revision=commit).siblings)
        known = ["config.json", "tokenizer.json", WEIGHTS, INDEX, *OPTIONAL]
        known += map(MORE_TEMPLATES.format, ["default", "tool_use"])
        return {file.rfilename for file in info} if info else {name for name in known if self._metadata(name, commit)}

    def _metadata(self, name: str, commit: str | None) -> hub.HfFileMetadata | None:
        try:
            return self._ask(lambda: hub.get_hf_file_metadata(hub.hf_hub_url(self._model, name, revision=commit)))
        except HfHubHTTPError as error:
            if error.response.status_code != 404 or isinstance(error, RepositoryNotFoundError):
                raise
            return None

    def _from_api(self, request: Callable[[], T]) -> T | None:
        with suppress(Exception):  # in place of /api a mirror may have any status, a web page, or silence
            return self._ask(request)
        return None

    def _ask(self, request: Callable[[], T]) -> T:
        """Make a small request in a thread, since the client's own timeouts are long and don't cover a name lookup."""
        answer = Future[T]()

        def run() -> None:
            try:
                answer.set_result(request())
            except Exception as error:
                answer.set_exception(error)

        Thread(target=run, daemon=True).start()
        if not wait([answer], timeout=1).done and not self._has_waited:
            self._has_waited = True
            self._notify(f"Waiting for {host()} to answer about {self._model}")
        return answer.result(timeout=self._patience - 1)
