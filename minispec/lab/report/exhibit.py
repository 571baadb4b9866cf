"""What the report is made of: exhibits, each a chart with its finding and the numbers behind it."""

from dataclasses import dataclass, field
from itertools import accumulate

from matplotlib.figure import Figure
from rich.cells import cell_len

NO_ROUNDS = "There is nothing to show: the texts ended before any guess was examined."


@dataclass(frozen=True)
class Table:
    head: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Passage:
    label: str
    prompt: str
    tokens: list[tuple[str, str]] = field(default_factory=list)  # each token's text and origin


@dataclass(frozen=True)
class Exhibit:
    """Every string is plain text."""

    finding: str  # what this run found, computed from its numbers
    chart: Figure | None = None
    details: list[str | Table | Passage] = field(default_factory=list)


def figure_or_dash(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}"


def listed(items: list[str]) -> str:
    """As in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def shortened(spellings: list[list[str]], limit: int) -> list[str]:
    """Names of at most `limit` columns, each given as its characters' spellings. A long one loses its middle.

    If two then look alike, all are numbered, in the order in which the report lists them everywhere.
    """
    names = [_without_middle(name, limit) for name in spellings]
    if len(set(names)) == len(names):
        return names
    return [f"{number}. {_without_middle(name, limit - 3)}" for number, name in enumerate(spellings, 1)]


def _without_middle(spellings: list[str], limit: int) -> str:
    widths = [max(1, cell_len(spelling)) for spelling in spellings]
    if sum(widths) <= limit:
        return "".join(spellings)
    head = sum(total <= limit // 2 for total in accumulate(widths))
    tail = sum(total <= (limit - 1) // 2 for total in accumulate(reversed(widths)))
    return "".join([*spellings[:head], "…", *spellings[len(spellings) - tail :]])
