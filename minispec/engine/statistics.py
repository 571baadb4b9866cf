"""From a generation's rounds to its `Stats`."""

from collections import Counter
from collections.abc import Sequence

from minispec.auto.loop import TreeRound
from minispec.decode import Round
from minispec.engine.methods import SOURCES
from minispec.engine.records import Stats, Token


class Counts:
    """Running totals. A round isn't kept, as its p and q take megabytes."""

    def __init__(self, source: str, reused_tokens: int) -> None:
        self._source, self._reused_tokens = source, reused_tokens
        self._seconds: list[float] = []
        self._tokens = self._drafted = self._rejected = 0
        self._accepted_from: Counter[str] = Counter()

    def add(self, round_: Round, tokens: Sequence[Token], seconds: float) -> None:
        """`tokens` are the round's, up to the end of the text."""
        drafted, sources = len(round_.guesses), [self._source] * round_.accepted
        if isinstance(round_, TreeRound):
            drafted, sources = round_.drafted, round_.sources
        self._drafted += drafted
        self._accepted_from.update(sources[: len(tokens)])
        self._rejected += tokens[-1].origin == "resampled"
        self._tokens += len(tokens)
        self._seconds.append(seconds)

    def stats(self) -> Stats:
        prefill, *rounds = self._seconds
        accepted = self._accepted_from.total()
        examined = accepted + self._rejected
        return Stats(
            ttft_s=prefill,
            decode_tokens_per_s=(self._tokens - 1) / sum(rounds) if rounds else None,
            rounds=len(rounds),
            drafted=self._drafted,
            examined=examined,
            accepted=accepted,
            acceptance_rate=accepted / examined if examined else None,
            accepted_from=dict.fromkeys(SOURCES, 0) | self._accepted_from,
            reused_tokens=self._reused_tokens,
        )
