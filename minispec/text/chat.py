"""A model's chat template, rendered in a sandbox. What users write in a message stays text."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any, NoReturn

import regex
from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from minispec.common.errors import MinispecError
from minispec.common.files import LONGEST_PROMPT, check_depth, fields_of, read_json, read_text
from minispec.text.tokenizer import Answer, Tokenizer

Message = Mapping[str, Any]  # "role", "content", and whatever else the template reads, such as "tool_calls"
ROLES = ("system", "user", "assistant", "tool")
REASONING = ("reasoning_content", "thinking", "reasoning")
# Arguments of transformers' apply_chat_template that aren't variables of the template.
NOT_VARIABLES = ("messages", "conversation", "continue_final_message", "truncation", "max_length", "padding")


class ChatTemplate:
    def __init__(self, folder: Path, tokenizer: Tokenizer, name: str | None = None) -> None:
        self._name, self._tokenizer = name or folder, tokenizer
        self._sources = _read_sources(folder)
        self.source = next(iter(self._sources.values()), "")  # empty for a model that has none

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> tuple[str, Callable[[str], str]]:
        """The conversation up to where the assistant's next turn begins, and `restore` for `Tokenizer.encode`.

        Special tokens count only where the template or the model wrote them. Any other spelling of one goes through
        the template under a stand-in that nobody can guess, and `restore` turns that back into ordinary text.
        """
        check_depth([*messages, variables], "a message or a template's variable")
        source, stand_ins = self._source(variables), _StandIns(self._tokenizer.special)
        _check(messages, variables, source)
        given = {"add_generation_prompt": True, "tools": None, "documents": None, **self._tokenizer.named}
        given |= stand_ins.hide(variables) | {"messages": [stand_ins.message(message) for message in messages]}
        try:
            return "".join(_limited(_compiled(source).generate(given))), stand_ins.restore
        except MinispecError:
            raise
        except Exception as error:  # a template is a stranger's program, and may fail in any way
            raise MinispecError(f"{self._name}: the chat template of this model failed: {error}") from None

    def _source(self, variables: Mapping[str, Any]) -> str:
        """Of several templates, the one that transformers takes."""
        usual = "tool_use" if variables.get("tools") is not None and "tool_use" in self._sources else "default"
        name = str(variables.get("chat_template") or usual)
        if name not in self._sources:
            raise MinispecError(
                f"{self._name} has no chat template named {name!r}; "
                f'choose one with "chat_template" in chat_template_kwargs: {", ".join(self._sources)}'
            )
        return self._sources[name]


class _StandIns:
    def __init__(self, special: regex.Pattern[str]) -> None:
        self._special, self._stand_ins = special, dict[str, str]()

    def message(self, message: Message) -> Message:
        """As transformers hands it to a template: with no None, and with its reasoning under both usual names."""
        written = ("content", *REASONING) if message["role"] == "assistant" else ()
        fields = self.hide({key: value for key, value in message.items() if value is not None})
        fields |= {key: self._written(message[key]) for key in written if isinstance(message.get(key), str)}
        for key in REASONING:
            if key in fields:
                return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
        return dict(fields)

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special.sub(self._stand_in, str(value))
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide(item) for item in value]
        if value is None or type(value) in (bool, int, float):
            return value
        raise MinispecError(f"a chat template may be given only what JSON can hold, not a {type(value).__name__}")

    def _written(self, text: str) -> str:
        """In the model's own words a spelling is the token, unless we know that the model only spelt it out."""
        are_tokens = iter(text.are_tokens) if isinstance(text, Answer) else repeat(True)
        return self._special.sub(lambda match: match[0] if next(are_tokens, False) else self._stand_in(match), text)

    def _stand_in(self, match: regex.Match[str]) -> str:
        if match[0] not in self._stand_ins:
            self._stand_ins[match[0]] = uuid.uuid4().hex
        return self._stand_ins[match[0]]

    def restore(self, text: str) -> str:
        for spelling, stand_in in self._stand_ins.items():
            text = text.replace(stand_in, spelling)
        return text


def _read_sources(folder: Path) -> dict[str, str]:
    """The templates by name. As in transformers, any file of its own overrules all those in tokenizer_config.json."""
    files = {"default": folder / "chat_template.jinja"} if (folder / "chat_template.jinja").exists() else {}
    files |= {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if files:
        return {name: _read_source(path) for name, path in files.items()}
    with fields_of(folder / "tokenizer_config.json"):
        sources = read_json(folder / "tokenizer_config.json", optional=True).get("chat_template") or {}
        if isinstance(sources, list):
            sources = {entry["name"]: entry["template"] for entry in sources}
        named = {"default": sources} if isinstance(sources, str) else sources
        if not all(isinstance(text, str) for text in [*named, *named.values()]):
            raise ValueError("a chat template or its name isn't a string")
        return {name: source for name, source in named.items() if source}


def _read_source(path: Path) -> str:
    if source := read_text(path):
        return source
    raise MinispecError(f"{path} is empty; download it again, or delete it to run without a chat template")


def _check(messages: Sequence[Message], variables: Mapping[str, Any], source: str) -> None:
    """Most templates pass over a role that they don't know in silence, and the message with it."""
    for message in messages:
        role = message["role"]
        if role not in ROLES and not regex.search(rf"""(==|,|\bin\s*[\[(])\s*['"]{regex.escape(role)}['"]""", source):
            raise MinispecError(f"the chat template doesn't know the role {role[:40]!r}; use one of {', '.join(ROLES)}")
    for name, value in variables.items():
        if not isinstance(name, str) or name in NOT_VARIABLES:
            raise MinispecError(f"chat_template_kwargs can't set {name!r}, only the template's own variables")
        is_objects = isinstance(value, list | tuple) and all(isinstance(item, Mapping) for item in value)
        if name in ("tools", "documents") and value is not None and not is_objects:
            raise MinispecError(f'"{name}" must be a list of JSON objects')


def _limited(parts: Iterator[str]) -> Iterator[str]:
    length = 0
    for part in parts:
        length += len(part)
        if length > LONGEST_PROMPT:
            raise MinispecError(f"the prompt is too long: the limit is {LONGEST_PROMPT:,} characters")
        yield part


@lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    """In the dialect that transformers gives templates."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return sandbox.from_string(source)


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training. Here it only renders what it holds."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
