"""From what a user asks to the ids that the target reads."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Protocol

from minispec.common.errors import MinispecError
from minispec.text.chat import ChatTemplate, Message
from minispec.text.tokenizer import Tokenizer

Prompt = str | Sequence[Message]


class Wording(Protocol):
    """The options of a request that bear on its prompt."""

    @property
    def raw(self) -> bool: ...

    @property
    def system(self) -> str | None: ...


def encode_prompt(
    prompt: Prompt, options: Wording, tokenizer: Tokenizer, chat: ChatTemplate, context: int
) -> list[int]:
    messages = _messages(prompt, options.system)
    too_long = MinispecError(f"the prompt is too long: with the answer, it must fit the context of {context} tokens")
    if sum(len(message.get("content") or "") for message in messages) > context * tokenizer.longest:
        raise too_long  # certainly so, and tokenizing it could take minutes

    if is_templated(chat, options):
        ids = chat.encode(messages)
    elif isinstance(prompt, str) and options.system is None:
        # Whoever turns the template off may write one by hand, so there special tokens count.
        ids = _with_prefix(tokenizer.prefix, tokenizer.encode(prompt, specials=options.raw))
    else:
        cause = "raw turns it off" if options.raw else "this model has none"
        raise MinispecError(f"a system message or a conversation needs a chat template, and {cause}")

    try:
        tokens = list(islice(ids, context))
    except UnicodeEncodeError:
        raise MinispecError("the prompt isn't valid Unicode text; give it in UTF-8") from None
    if len(tokens) == context:
        raise too_long
    if not tokens:
        raise MinispecError("the prompt is empty; without a chat template the model needs some text to continue")
    return tokens


def is_templated(chat: ChatTemplate, options: Wording) -> bool:
    return bool(chat.source) and not options.raw


def _with_prefix(prefix: list[int], ids: Iterator[int]) -> Iterator[int]:
    """The tokenizer's BOS comes first, and only once if the text has written it too."""
    opening = list(islice(ids, len(prefix)))
    yield from opening if opening == prefix else prefix + opening
    yield from ids


def _messages(prompt: Prompt, system: str | None) -> list[Message]:
    if not isinstance(prompt, str | list | tuple) or (not isinstance(prompt, str) and not prompt):
        raise MinispecError("the prompt must be a string or a list of one or more messages")
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    for number, message in enumerate(messages, 1):
        if not _is_message(message):
            raise MinispecError(f'message {number} needs a "role" and a "content", both strings')
    return messages if system is None else [{"role": "system", "content": system}, *messages]


def _is_message(message: object) -> bool:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        return False
    content = message.get("content")
    return isinstance(content, str) or (content is None and bool(message.get("tool_calls")))
