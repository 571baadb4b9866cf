"""Verdicts as plain text."""

from collections.abc import Iterator, Sequence
from io import StringIO
from textwrap import fill

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table

from minispec.audit.cases import UNCUT, Case
from minispec.audit.verdict import Counterexample, Verdict
from minispec.sampling import Probs

MOST_ROWS = 16
MOST_TOKENS = 24  # of a text
WIDTH = 100  # of a paragraph; a table is as wide as it needs


def worded(verdicts: list[Verdict]) -> str:
    page = StringIO()
    console = Console(file=page, width=10_000, color_system=None, markup=False, emoji=False, force_jupyter=False)
    for part in _parts(verdicts):
        console.print(part)
        console.print()
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines()).rstrip()


def _parts(verdicts: list[Verdict]) -> Iterator[RenderableType]:
    table = Table("", "verdict", "largest error", "tokens per round", "fixed K's", "from", box=None, pad_edge=False)
    for verdict in verdicts:
        error = "-" if verdict.error is None else f"{verdict.error:.1e}"
        yields = [f"{tokens:.3f}" for tokens in verdict.tokens_per_round] if verdict.tokens_per_round else ["-", "-"]
        table.add_row(verdict.subject, "lossless" if verdict.lossless else "LOSSY", error, *yields, verdict.evidence)
    yield table
    for verdict in verdicts:
        for note in verdict.notes:
            yield fill(f"{verdict.subject}: {note}", WIDTH)
        if example := verdict.counterexample:
            yield f"A counterexample for {verdict.subject}\n{_setting(example.case)}"
            for part in _counterexample(example):
                yield Padding.indent(part, 2)


def _setting(case: Case) -> str:
    setting = f"K = {case.k}, tokens 0 to {case.target.vocabulary - 1}, the text so far {_spelt(case.text)}"
    if case.rounds > 1:
        setting += f", {case.rounds} rounds"
    if case.sampling != UNCUT:
        setting += "".join(f", {name} {value}" for name, value in vars(case.sampling).items() if value is not None)
    if case.about:
        setting += f"\nHere {case.about}. Is it cut off somewhere, by a top-k, a top-p or a least probability?"
    return setting


def _counterexample(example: Counterexample) -> Iterator[RenderableType]:
    found, wanted, about = example.found, example.wanted, example.case.about
    errors = {text: found.get(text, 0.0) - wanted.get(text, 0.0) for text in {*found, *wanted}}
    worst = sorted(errors, key=lambda text: (-abs(errors[text]), text))[: MOST_ROWS // 2 if about else MOST_ROWS]

    prefixes = {(), *(text[:end] for text in worst for end in range(len(text))), *([] if about else example.q)}
    table = Table("after", "p", "q, as the drafter reported it", box=None, pad_edge=False)
    for prefix in sorted(prefixes, key=lambda text: (len(text), text))[:MOST_ROWS]:
        q = _row(example.q[prefix]) if prefix in example.q else "-"
        table.add_row(f"the text, {_spelt(prefix)}" if prefix else "the text", _row(example.case.p(prefix)), q)
    yield table

    if example.finding:
        yield example.finding
        return
    came_out = f"came out in {example.samples:,} samples" if example.samples else "came out"
    table = Table("next", came_out, "should be", "error", box=None, pad_edge=False)
    for text in sorted(worst):
        error = round(errors[text], 6) + 0.0  # adding 0 turns −0 into 0
        table.add_row(_spelt(text), f"{found.get(text, 0.0):.6f}", f"{wanted.get(text, 0.0):.6f}", f"{error:+.6f}")
    yield table


def _spelt(text: Sequence[int]) -> str:
    return " ".join(map(str, text if len(text) <= MOST_TOKENS else ["...", *text[-8:]]))


def _row(probs: Probs) -> str:
    values = [f"{value:.4g}" for value in probs[:MOST_ROWS]]
    return "[" + ", ".join(values if len(probs) <= MOST_ROWS else [*values[:4], "..."]) + "]"
