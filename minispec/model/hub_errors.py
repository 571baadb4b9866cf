"""Why a download failed, in one line: the cause, the host that was asked, and how to go on."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import huggingface_hub as hub
from huggingface_hub import errors

from minispec.common.errors import MinispecError

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class HubUnreachableError(MinispecError):
    """The model may well exist, but can't be fetched from here."""


def host(url: object = None) -> str:
    """That of the hub, or of the mirror in HF_ENDPOINT, without any password in it."""
    address = str(url or hub.constants.ENDPOINT)
    return (urlsplit(address).netloc or address).rpartition("@")[2]


def cant_store(model: str, cause: str) -> MinispecError:
    cache = hub.constants.HF_HUB_CACHE
    return MinispecError(f"{model} can't be stored in {cache}: {cause}; make room, or set HF_HOME to another disk")


@contextmanager
def hub_errors(model: str) -> Iterator[None]:
    try:
        yield
    except MinispecError:
        raise
    except Exception as caught:  # the HTTP library behind the hub's client varies, and so do its errors
        error = (caught.__cause__ if isinstance(caught, errors.LocalEntryNotFoundError) else None) or caught
        if isinstance(error, OSError) and error.filename:
            raise cant_store(model, f"{error.strerror} ({error.filename})") from None
        # A failed write names no file, and the client's Xet downloader passes on only the error's words.
        for fault in map(os.strerror, DISK_FAULTS):
            if fault in str(error):
                raise cant_store(model, fault) from None
        raise HubUnreachableError(f"{model} is not a folder or in the cache, and {_explained(error, model)}") from None


def _explained(error: BaseException, model: str) -> str:
    asked = host()
    with suppress(AttributeError, RuntimeError):  # after a redirect it is another host
        asked = host(getattr(error, "response", error).request.url)  # type: ignore[union-attr]
    mirror = "a mirror such as https://hf-mirror.com" if host() == "huggingface.co" else "another mirror"
    way_on = (
        f"set HF_ENDPOINT to {mirror}, with HF_HUB_DISABLE_XET=1, or get the model from ModelScope "
        f"(`modelscope download --model {model} --local_dir FOLDER`) and give FOLDER as --target or --draft"
    )
    if isinstance(error, errors.HfHubHTTPError):
        return f"{asked} {_refusal(error, way_on)}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"HF_HUB_OFFLINE forbids asking {asked}; unset it, or {way_on}"
    if isinstance(error, errors.FileMetadataError):
        return f"{asked} doesn't answer as a Hugging Face hub does; {way_on}"
    if "xet" in str(error).lower() or "CAS " in str(error):
        return f"the Xet storage that {asked} points to can't be reached; set HF_HUB_DISABLE_XET=1"
    cause = " ".join(str(error).split())[:100] or ("no answer" if isinstance(error, TimeoutError) else repr(error))
    proxy = " through the proxy" if any(name.lower() in ("https_proxy", "all_proxy") for name in os.environ) else ""
    return f"{asked} can't be reached{proxy} ({cause}); {way_on}"


def _refusal(error: errors.HfHubHTTPError, way_on: str) -> str:
    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        return "says that it is gated: accept its terms on huggingface.co, then run `hf auth login`"
    if status == 401 and hub.get_token():
        where = "renew or unset HF_TOKEN" if os.environ.get("HF_TOKEN") else "run `hf auth login` or `hf auth logout`"
        return f"rejected your access token (HTTP 401), which may have expired; {where}"
    if status in (401, 404):
        return "has no such public model; check the name, or run `hf auth login` if it is private"
    if status == 429 or status >= 500:
        return f"is {'limiting requests' if status == 429 else 'failing'} (HTTP {status}); try again later, or {way_on}"
    return f"refused access (HTTP {status}); check your token's permissions and your network's rules, or {way_on}"
