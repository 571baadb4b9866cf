"""A model's chat template, rendered in a sandbox. What users write in a message stays text."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json, read_text
from minispec.text.tokenizer import Tokenizer

Message = Mapping[str, str]  # "role" and "content"


class ChatTemplate:
    def __init__(self, folder: Path, tokenizer: Tokenizer) -> None:
        self._folder, self._tokenizer = folder, tokenizer
        settings_file, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        settings = read_json(settings_file, optional=True)
        with fields_of(settings_file):
            source = read_text(own_file) if own_file.exists() else settings.get("chat_template")
            if isinstance(source, list):
                source = {entry["name"]: entry["template"] for entry in source}["default"]
            self.source: str = source or ""  # empty for a model that has none
            self._named_tokens = {
                name: value["content"] if isinstance(value, dict) else value
                for name, value in settings.items()
                if name.endswith("_token") and isinstance(value, str | dict)
            }

    def encode(self, messages: Sequence[Message]) -> Iterator[int]:
        """The conversation's ids, up to where the assistant's next turn begins.

        Special tokens count only where the template wrote them. Their spellings in a message go
        through the template under stand-ins that nobody can guess, and come back as ordinary text.
        """
        special, stand_ins = self._tokenizer.special, dict[str, str]()

        def hide(text: str) -> str:
            return special.sub(lambda match: stand_ins.setdefault(match[0], uuid.uuid4().hex), text)

        rendered = self._render([{key: hide(message[key]) for key in ("role", "content")} for message in messages])
        for i, part in enumerate(special.splititer(rendered)):
            for spelling, stand_in in stand_ins.items():
                part = part.replace(stand_in, spelling)
            yield from self._tokenizer.encode(part, specials=i % 2 == 1)

    def _render(self, messages: Sequence[Message]) -> str:
        try:
            return self._template.render(messages=messages, add_generation_prompt=True, **self._named_tokens)
        except Exception as error:  # a template is a stranger's program, and may fail in any way
            raise MinispecError(f"the chat template of {self._folder} failed: {error}") from None

    @cached_property
    def _template(self) -> Template:
        """The dialect that transformers gives templates."""
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        return sandbox.from_string(self.source)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
