"""A model's chat template, rendered in a sandbox. What users write in a message stays text."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json, read_text
from minispec.text.tokenizer import Tokenizer

Message = Mapping[str, Any]  # "role", "content", and whatever else the template reads, such as "tool_calls"


class ChatTemplate:
    def __init__(self, folder: Path, tokenizer: Tokenizer, name: str | None = None) -> None:
        self._name, self._tokenizer = name or folder, tokenizer
        settings_file, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        with fields_of(settings_file):
            if own_file.exists():
                source: Any = read_text(own_file)
            else:
                source = read_json(settings_file, optional=True).get("chat_template")
            if isinstance(source, list):
                source = {entry["name"]: entry["template"] for entry in source}
            if isinstance(source, dict):
                source = source["default"]
            self.source: str = source or ""  # empty for a model that has none

    def encode(self, messages: Sequence[Message]) -> Iterator[int]:
        """The conversation's ids, up to where the assistant's next turn begins.

        Special tokens count only where the template wrote them. Their spellings in a message go
        through the template under stand-ins that nobody can guess, and come back as ordinary text.
        """
        special, stand_ins = self._tokenizer.special, dict[str, str]()

        def hide(value: Any) -> Any:
            if isinstance(value, str):
                return special.sub(lambda match: stand_ins.setdefault(match[0], uuid.uuid4().hex), value)
            if isinstance(value, Mapping):
                return {hide(key): hide(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [hide(item) for item in value]
            if value is None or type(value) in (bool, int, float):
                return value
            raise MinispecError(f"a message may hold only what JSON can, not a {type(value).__name__}")

        def restore(text: str) -> str:
            for spelling, stand_in in stand_ins.items():
                text = text.replace(stand_in, spelling)
            return text

        rendered = self._render([hide(_normalised(message)) for message in messages])
        yield from self._tokenizer.encode(rendered, specials=True, restore=restore)

    def _render(self, messages: Sequence[Message]) -> str:
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None, **self._tokenizer.named
            )
        except Exception as error:  # a template is a stranger's program, and may fail in any way
            raise MinispecError(f"{self._name}: the chat template of this model failed: {error}") from None

    @cached_property
    def _template(self) -> Template:
        """The dialect that transformers gives templates."""
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        return sandbox.from_string(self.source)


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training. Here it only renders what it holds."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _normalised(message: Message) -> Message:
    """As transformers hands it to a template: with no field that is None, and its reasoning under both usual names."""
    fields = {key: value for key, value in message.items() if value is not None}
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in fields:
            return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
    return fields


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
