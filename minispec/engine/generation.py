"""One request: time its rounds, and end its text."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

from minispec.auto.loop import TreeRound
from minispec.common.errors import MinispecError
from minispec.decode import Round
from minispec.engine.methods import SOURCES, find_rule, source_of
from minispec.engine.options import VERIFIERS, Options, drafter_of
from minispec.engine.records import Completion, Stats, Token
from minispec.engine.workspace import Workspace
from minispec.model.cache import shared_prefix
from minispec.text.ending import Ending
from minispec.text.prompt import Prompt

RULES = {name: find_rule(name) for name in VERIFIERS}


def new_seed() -> int:
    return secrets.randbelow(2**31)


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise MinispecError("the KV cache for this text doesn't fit in memory; use a shorter text") from None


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
        self.prompt = pair.encode(prompt, options)
        self._encoding_seconds = perf_counter() - start
        self._options = options
        self._seed = new_seed() if options.seed is None else int(options.seed)
        end = min(len(self.prompt) + options.max_tokens, pair.config.context)
        self._ending = Ending(pair.tokenizer.pieces, pair.config.eos, options.stop, end - len(self.prompt))
        with _enough_memory():
            self._rounds = workspace.loop(self.prompt, options, self._seed, end)
        self._reused = shared_prefix(workspace.target.tokens, self.prompt[:-1])
        self._tokens: list[Token] = []
        self._seconds: list[float] = []
        self._drafted = 0
        self._accepted_from: Counter[str] = Counter()

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> Step:
        if self._ending.reason:
            raise StopIteration
        start = perf_counter()
        with _enough_memory():
            round_ = next(self._rounds)
        tokens = []
        for token, origin in zip(round_.tokens, round_.origins, strict=True):
            tokens.append(Token(token, self._ending.push(token), origin))
            if self._ending.reason:
                break
        self._count(round_, tokens)
        self._seconds.append(perf_counter() - start + (0 if self._seconds else self._encoding_seconds))
        return Step(round_, tokens, self._seconds[-1])

    def _count(self, round_: Round, tokens: list[Token]) -> None:
        self._tokens += tokens
        if isinstance(round_, TreeRound):
            self._drafted += round_.drafted
            self._accepted_from.update(round_.sources[: len(tokens)])
        elif round_.guesses:
            self._drafted += len(round_.guesses)
            source = source_of(drafter_of(self._options))
            self._accepted_from.update([source] * min(round_.accepted, len(tokens)))

    def completion(self) -> Completion:
        while self._ending.reason is None:
            next(self)
        first, *later = self._seconds
        accepted = self._accepted_from.total()
        examined = accepted + sum(token.origin == "resampled" for token in self._tokens)
        stats = Stats(
            ttft_s=first,
            decode_tokens_per_s=(len(self._tokens) - 1) / sum(later) if later else None,
            rounds=len(later),
            drafted=self._drafted,
            examined=examined,
            accepted=accepted,
            acceptance_rate=accepted / examined if examined else None,
            accepted_from=dict.fromkeys(SOURCES, 0) | self._accepted_from,
            reused_tokens=self._reused,
        )
        tokens, text = [token.id for token in self._tokens], "".join(token.text for token in self._tokens)
        seed = self._seed if self._options.temperature > 0 else None
        return Completion(self.prompt, tokens, text, self._ending.reason, seed, stats)
