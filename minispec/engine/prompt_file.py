"""Files of prompts: JSON Lines, or one JSON array.

A record has `prompt`, `messages` or Spec-Bench's `turns`, and maybe `system`, `task` (or `category`), `tools`
and the options of `OWN_OPTIONS`.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minispec.common.errors import MinispecError
from minispec.common.files import check_depth, read_text, too_deep
from minispec.engine.options import Options

if TYPE_CHECKING:
    from minispec.text.prompt import Prompt

MOST_LINES = 1_000_000
OWN_OPTIONS = ("min_p", "repetition_penalty", "ignore_eos", "logprobs", "chat_template_kwargs")
BLANK = " \t\n\xa0\ufeff"  # files joined with `cat` keep their byte-order marks
ADVICE = 'write each prompt on one line, as {"prompt": "…"}'
ARRAY_ADVICE = 'a file that opens with [ must be one array, as [{"prompt": "…"}, {"prompt": "…"}]'


@dataclass(frozen=True)
class Entry:
    prompt: "Prompt"  # a string, token ids, or a conversation, which holds the record's `system` too
    task: str = "other"
    place: str = ""  # where it came from, for errors
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # the record's own

    @property
    def text(self) -> str:
        """What to show of the prompt: of a conversation, its last message."""
        last = self.prompt if isinstance(self.prompt, str) else self.prompt[-1]
        return str(last.get("content") or "") if isinstance(last, dict) else str(self.prompt)

    def request(self, options: Options) -> "tuple[Prompt, Options]":
        """For `engine.request(*entry.request(options))`. The record's system message and options override them."""
        match self.prompt:
            case [{"role": "system"}, *_]:
                options = replace(options, system=None)
        variables = {**(options.chat_template_kwargs or {}), **self.options.get("chat_template_kwargs", {})}
        return self.prompt, replace(replace(options, **self.options), chat_template_kwargs=variables or None)


def read_prompts(path: Path) -> list[Entry]:
    text = read_text(path)
    if text.count("\n") > MOST_LINES:
        raise MinispecError(f"{path} is too long: the limit is {MOST_LINES:,} lines")
    lines = [line.strip(BLANK) for line in text.split("\n")]
    if text.lstrip(BLANK).startswith("["):
        records = _parsed("\n".join(lines), path, 1, ARRAY_ADVICE)
        entries = [_entry(record, f"{path}, item {number}") for number, record in enumerate(records, 1)]
    else:
        entries = [_entry(_parsed(line, path, n), f"{path}, line {n}") for n, line in enumerate(lines, 1) if line]
    if not entries:
        raise MinispecError(f"{path} holds no prompts; {ADVICE}")
    return entries


def _parsed(text: str, path: Path, first_line: int, advice: str = ADVICE) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise MinispecError(f"{path}, line {first_line + error.lineno - 1}: not JSON ({error.msg}); {advice}") from None
    except RecursionError:
        raise too_deep(f"{path}, line {first_line}: the JSON") from None
    except ValueError as error:
        raise MinispecError(f"{path}, line {first_line}: not JSON ({error}); {advice}") from None


def _entry(record: Any, place: str) -> Entry:
    check_depth(record, f"{place}: the record")
    prompt = _prompt(record, place)
    if system := record.get("system"):
        if not isinstance(system, str):
            raise MinispecError(f'{place}: "system" must be a string')
        if isinstance(prompt, list) and isinstance(prompt[0], int):
            raise MinispecError(f'{place}: "system" needs a chat template, and token ids are read as they are')
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        prompt = [{"role": "system", "content": system}, *messages]
    task = next((record[key] for key in ("task", "category") if record.get(key) not in (None, "")), "other")
    if not isinstance(task, str | int | float):
        raise MinispecError(f'{place}: "task" must be a string or a number')
    return Entry(prompt, str(task), place, _own_options(record, place))


def _own_options(record: dict[str, Any], place: str) -> dict[str, Any]:
    own = {name: record[name] for name in OWN_OPTIONS if record.get(name) is not None}
    if type(own.get("logprobs")) is bool:  # as OpenAI's chat requests have it
        own["logprobs"] = record.get("top_logprobs") or 0 if own["logprobs"] else None
    try:
        Options(**own)
    except MinispecError as error:
        raise MinispecError(f"{place}: {error}") from None
    if beside := {key: record[key] for key in ("tools", "documents") if record.get(key) is not None}:
        own["chat_template_kwargs"] = own.get("chat_template_kwargs", {}) | beside
    return own


def _prompt(record: Any, place: str) -> "Prompt":
    match record:
        case {"prompt": str(prompt)}:
            return prompt
        case {"prompt": [int(), *_] as ids}:
            return list(ids)
        case {"prompt": [str() | list(), *_]}:
            raise MinispecError(f'{place}: "prompt" holds several prompts; {ADVICE}')
        case {"turns": [str(prompt), *_]} if record.get("prompt") is None:
            return prompt
        case {"messages": [_, *_] as messages} if record.get("prompt") is None:
            if not all(isinstance(message, dict) and "role" in message for message in messages):
                raise MinispecError(f'{place}: each of "messages" needs a "role" and a "content"')
            return list(messages)
    raise MinispecError(
        f'{place}: needs "prompt" as a string or token ids, "messages" as a list of messages, or "turns" as strings'
    )
