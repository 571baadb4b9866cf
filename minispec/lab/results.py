"""The shape of results.json: raw measurements, from which alone the report is drawn."""

from typing import Any, TypedDict

PLAIN = "plain"
BLOCK = "block verification"
LOOKUP = "lookup"
AUTO = "auto"

STORED = "draft as stored"
INT8 = "int8 draft"
HALVED = "half of the draft's layers"
ITSELF = "the target itself"


def lab_method(k: int) -> str:
    """The name of the lab's method: the stored draft and the token rule."""
    return f"K = {k}"


class Run(TypedDict):
    """One timed completion. The lists have an item for the pass over the prompt, then one for each round."""

    method: str
    seconds: list[float]
    delivered: list[int]  # tokens that became part of the text
    decided: list[int]  # the same, but for a last round that ran past the end of the text
    accepted: int
    examined: int
    accepted_from: dict[str, int]
    tokens: list[int]


class Trial(TypedDict):
    """Every method on one prompt, and what passes cost just before."""

    task: str
    prompt: str
    prompt_tokens: int
    target_seconds: list[float]  # for 1, 2, … rows
    draft_seconds: dict[str, float]  # for a step of each draft
    runs: list[Run]


class Sample(TypedDict):
    """One untimed completion by the lab's method."""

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
    counts: dict[str, list[int]]  # by "lab", "wrong" and "draft"


class RowCosts(TypedDict):
    """The target's first layers and its output layer on one backend."""

    backend: str
    tuned: bool
    layers: int
    weights: int
    seconds: list[float]  # for 1, 2, … rows


class Results(TypedDict):
    finished: bool
    seconds: float
    settings: dict[str, Any]
    machine: dict[str, Any]
    left_out: list[str]
    trials: list[Trial]
    samples: list[Sample]
    frequencies: Frequencies | None
    row_costs: list[RowCosts]
