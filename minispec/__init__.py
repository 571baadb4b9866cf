"""Speculative decoding from scratch: lossless, readable and fast.

The names in `__all__` are the public ones. Every module below is there to be read, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minispec.common.errors import MinispecError
from minispec.engine.options import Options

if TYPE_CHECKING:
    from minispec.engine.api import Engine, load
    from minispec.engine.records import Completion, Stats, Token

__version__ = "0.1.0"
__all__ = ["Completion", "Engine", "MinispecError", "Options", "Stats", "Token", "load"]

_LAZY = {"Engine": "api", "load": "api", "Completion": "records", "Stats": "records", "Token": "records"}


def __getattr__(name: str) -> Any:
    """Import NumPy and the rest on first use, so that `minispec --help` doesn't wait for them."""
    if name not in _LAZY:
        raise AttributeError(f"module 'minispec' has no attribute {name!r}")
    return getattr(import_module(f"minispec.engine.{_LAZY[name]}"), name)
