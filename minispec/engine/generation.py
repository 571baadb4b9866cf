"""One request: time its rounds, and end its text."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from minispec.common.errors import MinispecError
from minispec.decode import Round
from minispec.engine.methods import find_rule, source_of
from minispec.engine.options import VERIFIERS, Options, drafter_of
from minispec.engine.records import Completion, Token
from minispec.engine.statistics import Counts
from minispec.engine.workspace import Workspace
from minispec.model.cache import shared_prefix
from minispec.text.prompt import Prompt

RULES = {name: find_rule(name) for name in VERIFIERS}


def new_seed() -> int:
    return secrets.randbelow(2**31)


class OutOfMemoryError(MinispecError):
    pass


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise OutOfMemoryError("the KV cache for this text doesn't fit in memory; use a shorter text") from None


@dataclass(frozen=True)
class Step:
    """A round as the user gets it."""

    round: Round
    tokens: list[Token]  # the round's, up to the end of the text
    seconds: float  # spent on it; time that the reader of the stream takes isn't counted


class Generation:
    """An iterator of steps, which `completion()` runs to the end and sums up."""

    def __init__(self, workspace: Workspace, prompt: Prompt, options: Options) -> None:
        pair, start = workspace.pair, perf_counter()
        self.workspace = workspace
        self.prompt = pair.encode(prompt, options)
        self._encoding_seconds = perf_counter() - start
        self._options = options
        self._seed = new_seed() if options.seed is None else int(options.seed)
        end = min(len(self.prompt) + options.max_tokens, pair.config.context)
        self._ending = pair.ending(self.prompt, options, end - len(self.prompt))
        with enough_memory():
            self._rounds = workspace.loop(self.prompt, options, self._seed, end, prompt)
        self._counts = Counts(source_of(drafter_of(options)), shared_prefix(workspace.target.tokens, self.prompt[:-1]))
        self._tokens: list[Token] = []

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> Step:
        if self._ending.reason:
            raise StopIteration
        start = perf_counter()
        with enough_memory():
            round_ = next(self._rounds)
        tokens = []
        for token, origin in zip(round_.tokens, round_.origins, strict=True):
            tokens.append(Token(token, self._ending.push(token), origin))
            if self._ending.reason:
                break
        seconds = perf_counter() - start + (0 if self._tokens else self._encoding_seconds)
        self._tokens += tokens
        self._counts.add(round_, tokens, seconds)
        return Step(round_, tokens, seconds)

    def completion(self) -> Completion:
        while self._ending.reason is None:
            next(self)
        ids, text = [token.id for token in self._tokens], "".join(token.text for token in self._tokens)
        seed = self._seed if self._options.temperature > 0 else None
        return Completion(self.prompt, ids, text, self._ending.reason, seed, self._counts.stats(), self._tokens)
