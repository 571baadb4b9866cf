"""One request: pick the loop, time its rounds, and end its text."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from time import perf_counter

from minispec.auto.costs import Costs, calibrate
from minispec.auto.loop import TreeRound, coupled
from minispec.auto.planner import Planner, Request
from minispec.block import verify_block
from minispec.common.errors import MinispecError
from minispec.decode import Round, plain, speculative
from minispec.draft import Drafter, LookupDrafter, ModelDrafter
from minispec.engine.options import DEFAULT_K, Options, drafter_of
from minispec.engine.pair import Pair
from minispec.engine.records import Completion, Stats, Token
from minispec.model.cache import Reader, shared_prefix
from minispec.sampling import Chance, Sampling
from minispec.text.ending import Ending
from minispec.text.prompt import Prompt
from minispec.verify import Verifier, verify

RULES: dict[str, Verifier] = {"token": verify, "block": verify_block}
RESERVED_TOKENS = 256


def new_seed() -> int:
    return secrets.randbelow(2**31)


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise MinispecError("the KV cache for this text doesn't fit in memory; use a shorter text") from None


def calibration_of(pair: Pair) -> Callable[[], Costs]:
    """It measures when first called, and so can be shared by all of a pair's workspaces."""
    return cache(lambda: calibrate(pair.target, pair.int8_draft if pair.draft_name else None, pair.tokenizer))


class Workspace:
    """The caches that one generation at a time works in. The next reuses what it shares with them."""

    def __init__(self, pair: Pair, calibration: Callable[[], Costs] | None = None) -> None:
        self.pair = pair
        self._calibration = calibration or calibration_of(pair)

    @cached_property
    def target(self) -> Reader:
        return Reader(self.pair.target)

    @cached_property
    def draft(self) -> Reader:
        return Reader(self.pair.int8_draft)

    @cached_property
    def costs(self) -> Costs:
        return self._calibration()

    def clear(self) -> None:
        """Forget every text, as a timed run must."""
        for reader in vars(self).values():
            if isinstance(reader, Reader):
                reader.roll_back(0)

    def loop(self, prompt: list[int], options: Options, seed: int, end: int) -> Iterator[Round]:
        """Load whatever the options need, and give their loop, not yet started."""
        sampling, method = Sampling(options.temperature, options.top_k, options.top_p), drafter_of(options)
        if method == "model":
            self.pair.require_draft()
        # Growing the cache midway would copy it, and make a tuned backend record its passes anew.
        self.target.reserve(min(end, len(prompt) + RESERVED_TOKENS))
        if method == "none":
            return plain(self.target, prompt, sampling, seed)
        if method == "auto":
            unread = len(prompt) - shared_prefix(self.target.tokens, prompt)
            request = Request(sampling, seed, self.pair.config.eos, unread)
            planner = Planner(self.costs, self.draft if self.pair.draft_name else None, request)
            return coupled(self.target, planner, prompt, sampling, seed, end)
        drafter: Drafter = LookupDrafter(self.pair.vocabulary, xp=self.pair.ops.xp)
        if method == "model":
            drafter = ModelDrafter(self.draft, sampling)
        k = min(options.k or DEFAULT_K, max(options.max_tokens, 64))  # a huge K mustn't draft far past the limit
        rule = RULES[options.verifier or "token"]
        return speculative(self.target, drafter, prompt, sampling, Chance(seed), k, rule)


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
            source = "lookup" if self._options.drafter == "lookup" else "draft"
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
            accepted_from={source: self._accepted_from[source] for source in ("draft", "runner_up", "lookup")},
            reused_tokens=self._reused,
        )
        tokens, text = [token.id for token in self._tokens], "".join(token.text for token in self._tokens)
        seed = self._seed if self._options.temperature > 0 else None
        return Completion(self.prompt, tokens, text, self._ending.reason, seed, stats)
