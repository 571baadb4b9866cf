"""A user's own code: loading it from `module:name`, and saying in one line where it failed."""

import importlib
import inspect
import os
import pkgutil
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from minispec.common.errors import MinispecError


def load(spec: str) -> Any:
    """What `module:name` names. The module is a file of the current folder, a path, or an installed module."""
    name, _, attribute = spec.rpartition(":")
    if not name or not attribute:
        raise MinispecError(f"{spec!r} must be module:name, such as mine:verify for `verify` in mine.py")
    try:
        module = _import(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise MinispecError(f"{name} is neither in the current folder nor an installed module") from None
        raise MinispecError(f"can't import {name}: {described(error)}") from error
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise MinispecError(f"{name} defines no `{attribute}`; check the name after the colon") from None


def _import(name: str) -> object:
    if name.startswith("minispec."):
        return pkgutil.resolve_name(f"{name}:")
    path = Path(name if name.endswith(".py") else f"{name}.py").absolute()
    if str(path.parent) not in sys.path:  # the `minispec` script, unlike `python -m`, leaves the current folder out
        sys.path.insert(0, str(path.parent))
    if path.is_file():
        return _run(path, path.read_bytes())
    importlib.invalidate_caches()
    return pkgutil.resolve_name(f"{name}:")


@cache  # a file runs once, and again when it has been edited
def _run(path: Path, code: bytes) -> object:
    # Under a name of its own, as the file may be called token.py or copy.py, which Python has loaded already.
    return SimpleNamespace(**runpy.run_path(str(path), run_name=f"own_{path.stem}"))


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    """Turn an exception into a one-line error. In Python, the whole traceback is still there as its cause."""
    try:
        yield
    except (MemoryError, BrokenPipeError):  # the machine's doing, and a reader's
        raise
    except (Exception, SystemExit) as error:
        raise MinispecError(f"{name} raised {described(error)}") from error


def described(error: BaseException) -> str:
    """An exception, and the last line of the user's own code that it came through."""
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":") + last_line(error)


def last_line(error: BaseException) -> str:
    folders = (Path(__file__).parents[1], sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    ours = (*(f"{folder}{os.sep}" for folder in folders), "<frozen", "<string>")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return _place(frames[-1].filename, frames[-1].lineno) if frames else ""


def place_of(function: Any) -> str:
    """Where a function or a callable object is defined, as " (mine.py, line 3)"."""
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return _place(code.co_filename, code.co_firstlineno) if code else ""


def _place(file: str, line: int | None) -> str:
    return f" ({Path(file).name}, line {line})"
