"""What a generation gives back."""

from dataclasses import dataclass

from minispec.decode import Origin
from minispec.text.ending import FinishReason


@dataclass(frozen=True)
class Token:
    id: int
    text: str  # what became safe to show: empty while a character or a stop string is unfinished
    origin: Origin


@dataclass(frozen=True)
class Stats:
    ttft_s: float  # to the first token; loading, compiling and calibration excluded
    decode_tokens_per_s: float | None  # the tokens after the first, over the time after it
    rounds: int  # passes of the target after the one over the prompt
    drafted: int
    examined: int  # the guesses that were judged: none after a rejection or after the text's end
    accepted: int
    acceptance_rate: float | None  # α: accepted over examined
    accepted_from: dict[str, int]  # by "draft", "runner_up" and "lookup"
    reused_tokens: int  # of the prompt, found in the cache and not read again


@dataclass(frozen=True)
class Completion:
    prompt_tokens: list[int]
    tokens: list[int]  # with the end-of-sequence token, or the one that completed a stop string
    text: str  # with neither
    finish_reason: FinishReason
    seed: int | None  # None when greedy
    stats: Stats
