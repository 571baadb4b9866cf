"""What the report is made of: exhibits, each a chart with its finding and the numbers behind it."""

from dataclasses import dataclass, field

from matplotlib.figure import Figure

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
