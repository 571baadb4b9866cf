"""The shape of results.json: raw measurements, from which alone the report is drawn. Times are in seconds."""

from typing import Any, Literal, TypedDict

VERSION = 2  # a file with no version is version 1

# The names of the timed runs. A drafter or a rule of the user's own goes by its module:name.
PLAIN = "plain"
BLOCK = "block verification"
LOOKUP = "lookup"
AUTO = "auto"

STORED = "draft as stored"
INT8 = "int8 draft"
SELF = "self-draft"
HALVED = "half of the draft's layers"
ITSELF = "the target itself"


def fixed_k(k: int) -> str:
    """The name of a run at a fixed K, with the draft as stored and the token rule."""
    return f"K = {k}"


class Run(TypedDict):
    """One timed completion. The counts are those of `Stats`."""

    method: str
    tokens: list[int]
    seconds: list[float]  # of the prefill, then of each round
    delivered: list[int]  # the tokens that each of those added to the text
    reused_tokens: int  # of the prompt, which the target had in its cache already
    rounds: int | None  # None for another program's decoder, which doesn't say
    drafted: int | None
    examined: int
    accepted: int
    accepted_from: dict[str, int]
    # Where the rounds' time went, for r and v. None for plain decoding and auto, which have no fixed K.
    guess_seconds: float | None  # drafting one guess
    scoring_seconds: float | None  # scoring and verifying a round's guesses


class Trial(TypedDict):
    """Every method on one prompt."""

    task: str
    prompt: str
    prompt_tokens: int
    runs: list[Run]


class Sample(TypedDict):
    """One untimed completion at a fixed K."""

    task: str
    prompt: str
    temperature: float
    tokens: list[tuple[str, str]]  # each token's text and origin
    examined: list[int]  # by draft position
    accepted: list[int]
    rounds: int
    replayed: dict[str, float]  # the tokens that each rule yields in all, given these rounds' guesses


class Frequencies(TypedDict):
    """What came out at one position of one text. The lists have an item for each of `tokens`, then for the rest."""

    context: str
    temperature: float
    tokens: list[str]
    p: list[float]
    q: list[float]
    counts: dict[str, list[int]]  # by "lab" (the token rule), "wrong", "draft" and the user's own rule


class RowCosts(TypedDict):
    """The target's first layers and its output layer on one backend."""

    backend: str
    tuned: bool
    layers: int
    weights: int
    seconds: list[float]  # of a pass over 1, 2, … tokens


class Settings(TypedDict):
    """Those that the report needs. The file has the rest of the options and sizes too, which the page only lists."""

    target: str
    draft: str
    k: int
    ks: list[int]
    temperature: float
    timed_tokens: int
    drafter: str | None  # the user's own, as module:name
    verifier: str | None


class Results(TypedDict):
    version: int
    finished: bool
    seconds: float
    settings: Settings
    machine: dict[str, Any]
    left_out: list[str]
    trials: list[Trial]
    samples: list[Sample]
    frequencies: Frequencies | None
    row_costs: list[RowCosts]


def own_methods(results: Results, *kinds: Literal["drafter", "verifier"]) -> list[str]:
    """The names of the user's own runs, of these kinds."""
    return [name for kind in kinds if (name := results["settings"][kind]) is not None]
