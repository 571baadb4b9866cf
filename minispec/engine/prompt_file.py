"""Files of prompts: JSON Lines with `prompt` and maybe `task`, or Spec-Bench's `turns` and `category`."""

import json
from dataclasses import dataclass
from pathlib import Path

from minispec.common.errors import MinispecError
from minispec.common.files import read_lines

BLANK = " \t\n\xa0\ufeff"  # files joined with `cat` keep their byte-order marks


@dataclass(frozen=True)
class Entry:
    prompt: str
    task: str = "other"
    place: str = ""  # where it came from, for errors


def read_prompts(path: Path) -> list[Entry]:
    entries = [_entry(line, f"{path}, line {number}") for number, line in read_lines(path) if line.strip(BLANK)]
    if not entries:
        raise MinispecError(f'{path} holds no prompts; write one on each line, as {{"prompt": "…"}}')
    return entries


def _entry(line: str, place: str) -> Entry:
    try:
        record = json.loads(line.strip(BLANK))
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise MinispecError(
            f'{place}: not JSON ({cause}); write each prompt on one line, as {{"prompt": "…"}}'
        ) from None
    match record:
        case {"prompt": str(prompt)}:
            pass
        case {"turns": [str(prompt), *_]} if "prompt" not in record:
            pass
        case _:
            raise MinispecError(f'{place}: needs "prompt" as a string, or "turns" as a list of strings')
    task = record.get("task") or record.get("category") or "other"
    if not isinstance(task, str):
        raise MinispecError(f'{place}: "task" must be a string')
    return Entry(prompt, task, place)
