"""The public way in: `load` an engine, then `generate` or `stream`."""

import logging
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from minispec.common.errors import MinispecError
from minispec.engine.generation import Generation
from minispec.engine.options import Options
from minispec.engine.pair import Name, Pair, names
from minispec.engine.records import Completion, Token
from minispec.engine.workspace import Workspace, calibration_of
from minispec.text.prompt import Prompt


def load(
    pair: str = "default",
    *,
    target: Name | None = None,
    draft: Name | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> "Engine":
    """Open a named pair, or a `target` and maybe a `draft`, each a Hugging Face name or a folder."""
    return Engine(Pair(*names(pair, target, draft), backend, threads, logging.getLogger("minispec").info))


class Engine:
    """Made by `load`. It may be shared between threads: each running request has caches of its own."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._calibration = calibration_of(pair)
        self._idle = [Workspace(pair, self._calibration)]
        self._lock = threading.Lock()

    def generate(self, prompt: Prompt, options: Options | None = None) -> Completion:
        """Answer a string, or a conversation given as [{"role": …, "content": …}, …]."""
        with self._generation(prompt, options) as generation:
            return generation.completion()

    def stream(self, prompt: Prompt, options: Options | None = None) -> Generator[Token, None, Completion]:
        """Yield each token as it is decided. The generator's return value is the completion."""
        with self._generation(prompt, options) as generation:
            for step in generation:
                yield from step.tokens
            return generation.completion()

    @contextmanager
    def _generation(self, prompt: Prompt, options: Options | None) -> Iterator[Generation]:
        if not isinstance(options, Options | None):
            raise MinispecError(f"options must be a minispec.Options, not {type(options).__name__}")
        with self._lock:  # so that two first requests don't each load the draft
            workspace = self._idle.pop() if self._idle else Workspace(self._pair, self._calibration)
            try:
                generation = Generation(workspace, prompt, options or Options())
            except MinispecError:
                self._idle.append(workspace)
                raise
        # After any other exception, Ctrl-C say, a cache may be half written, and isn't used again.
        try:
            yield generation
        except GeneratorExit:  # a stream abandoned between two tokens
            self._idle.append(workspace)
            raise
        self._idle.append(workspace)
