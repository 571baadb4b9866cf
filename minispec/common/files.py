"""Reading the files that users bring, with errors that name them."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from minispec.common.errors import MinispecError

LONGEST_PROMPT = 20_000_000  # characters: beyond any context, and little enough to hold in memory


@contextmanager
def _reading(path: Path) -> Iterator[TextIOWrapper]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise MinispecError(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise MinispecError(f"{path} isn't UTF-8 text; save it as UTF-8") from None


def file_names(folder: Path) -> set[str]:
    """The names of the files in a folder. A link that leads nowhere isn't one."""
    try:
        return {path.name for path in folder.iterdir() if path.is_file()}
    except OSError as error:
        raise MinispecError(f"can't read the folder: {error.strerror}") from None


def read_text(path: Path) -> str:
    with _reading(path) as file:
        return file.read()


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number."""
    with _reading(path) as file:
        file.reconfigure(errors="surrogateescape")  # so that a bad byte can be blamed on its line
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_PROMPT), ""), 1):
            if len(line) == LONGEST_PROMPT:
                raise MinispecError(f"{path}, line {number}: the prompt is too long for any model's context")
            if re.search("[\0\udc80-\udcff]", line):
                raise MinispecError(f"{path}, line {number}: not UTF-8 text; save the file as UTF-8")
            yield number, line


def read_json(path: Path, optional: bool = False) -> dict[str, Any]:
    """The JSON object in a file; an empty one if the file is `optional` and absent."""
    if optional and not path.exists():
        return {}
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise MinispecError(f"{path} is truncated or isn't JSON: {error}") from None
    if not isinstance(value, dict):
        raise MinispecError(f"{path} should hold a JSON object")
    return value


@contextmanager
def fields_of(path: Path) -> Iterator[None]:
    """Blame the file for a field that is missing or of the wrong kind."""
    try:
        yield
    except MinispecError:
        raise
    except KeyError as error:
        raise MinispecError(f"{path} lacks {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise MinispecError(f"{path} is malformed: {error}") from None


@contextmanager
def about_model(name: str, folder: Path | None = None) -> Iterator[None]:
    """Begin an error with the model's name as the user typed it, and name its files without their folder."""
    try:
        yield
    except MinispecError as error:
        cause = str(error) if folder is None else str(error).replace(f"{folder}{os.sep}", "", 1)
        raise MinispecError(f"{name}: {cause}") from None
