"""The public way in: `load` an engine, then `generate` or `stream`."""

import logging
import os
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import partial
from numbers import Integral
from typing import Any

from minispec.common.errors import MinispecError
from minispec.decode import Round
from minispec.engine.caches import Caches
from minispec.engine.generation import Generation, OutOfMemoryError, enough_memory
from minispec.engine.interrupts import reliable_ctrl_c
from minispec.engine.methods import FIXED_K, takes_k
from minispec.engine.options import Options, unheeded
from minispec.engine.pair import Name, Pair, names
from minispec.engine.records import Completion, Token
from minispec.engine.workspace import Workspace, sampling_of
from minispec.text.prompt import Prompt

_log = logging.getLogger("minispec")


def load(
    pair: str = "default",
    *,
    target: Name | None = None,
    draft: Name | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> "Engine":
    """Open a named pair, or a `target` and maybe a `draft`, each a Hugging Face name or a folder."""
    with reliable_ctrl_c():
        return Engine(Pair(*names(pair, target, draft), backend, threads, _log.info, _log.warning))


class Engine:
    """Made by `load`. Threads and forked workers may share it: each running request has caches of its own.

    A request's options are an `Options`, its fields as keywords, or both, and then the keywords win.
    """

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._caches = Caches(partial(Workspace, pair))
        self._lock = lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            # A fork waits for the lock, so that a child inherits neither a held lock nor a half-loaded draft.
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def generate(self, prompt: Prompt, options: Options | None = None, **keywords: Any) -> Completion:
        """Answer a string, or a conversation given as [{"role": …, "content": …}, …]."""
        with self._generation(prompt, _merged(options, keywords)) as generation:
            return generation.completion()

    def stream(
        self, prompt: Prompt, options: Options | None = None, **keywords: Any
    ) -> Generator[Token, None, Completion]:
        """Yield each token as it is decided. The generator's return value is the completion."""
        with self._generation(prompt, _merged(options, keywords)) as generation:
            for step in generation:
                yield from step.tokens
            return generation.completion()

    def rounds(
        self, prompt: Prompt, options: Options | None = None, **keywords: Any
    ) -> Generator[Round, None, Completion]:
        """Yield each round with its guesses, p and q. The default drafter is "model", as "auto" computes no p or q."""
        options = _merged(options, keywords)
        if options.drafter is None:
            options = replace(options, drafter=FIXED_K)
        with self._generation(prompt, options) as generation:
            prefill = next(generation).round
            if takes_k(options.drafter):  # the loop doesn't keep the first token's p, so score the prompt again
                p = sampling_of(options).probs(generation.workspace.target.score(generation.prompt))
                prefill = replace(prefill, p=p, q=p[:0])
            yield prefill
            for step in generation:
                yield step.round
            return generation.completion()

    def encode(self, text: str) -> list[int]:
        """The ids of this text alone, with no chat template and no special tokens."""
        if not isinstance(text, str):
            raise MinispecError(f"encode takes a string, not {type(text).__name__}")
        try:
            return list(self._pair.tokenizer.encode(text))
        except UnicodeEncodeError:
            raise MinispecError("the text isn't valid Unicode") from None

    def decode(self, tokens: int | Iterable[int]) -> str:
        """The text of some ids, or of one."""
        ids: list[Any] = list(tokens) if isinstance(tokens, Iterable) else [tokens]
        for token in ids:
            if not (isinstance(token, Integral) and 0 <= int(token) < self._pair.vocabulary):
                raise MinispecError(f"{token!r} isn't a token id from 0 to {self._pair.vocabulary - 1}")
        return self._pair.tokenizer.decode(ids)

    @contextmanager
    def _generation(self, prompt: Prompt, options: Options) -> Iterator[Generation]:
        """After an exception, Ctrl-C say, a cache may be half written or half grown, and so isn't put back."""
        ids = self._pair.encode(prompt, options)
        for line in unheeded(options):
            _log.info(line)
        try:
            with self._lock, reliable_ctrl_c(), enough_memory():  # two first requests mustn't each load the draft
                cached = self._caches.take(ids)
                generation = Generation(cached.workspace, prompt, options)
            with suppress(GeneratorExit):  # a stream abandoned between two tokens
                yield generation
        except OutOfMemoryError:
            with self._lock:
                self._caches.idle.clear()  # so that the next request has all the room that there is
            raise
        with self._lock:
            self._caches.put_back(cached)


def _merged(options: Options | None, keywords: dict[str, Any]) -> Options:
    if not isinstance(options, Options | None):
        raise MinispecError(f"options must be a minispec.Options, not {type(options).__name__}")
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in keywords if name not in known]:
        raise MinispecError(f"{unknown[0]} isn't an option; the options are {', '.join(known)}")
    return replace(options or Options(), **keywords)
