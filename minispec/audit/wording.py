"""Verdicts as plain text."""

from collections.abc import Iterable, Iterator
from textwrap import wrap

from minispec.audit.cases import PLAIN
from minispec.audit.verdict import Counterexample, Verdict
from minispec.sampling import Probs

MOST_ROWS = 16
WIDTH = 100


def worded(verdicts: list[Verdict]) -> str:
    rows = [["", "verdict", "largest error", "tokens per round", "the lab's", "from"]]
    for verdict in verdicts:
        error = "-" if verdict.error is None else f"{verdict.error:.1e}"
        paces = [f"{pace:.3f}" for pace in verdict.tokens_per_round] if verdict.tokens_per_round else ["-", "-"]
        rows.append([verdict.subject, "lossless" if verdict.lossless else "LOSSY", error, *paces, verdict.evidence])
    lines = list(_table(rows))
    for verdict in verdicts:
        for note in verdict.notes:
            lines += ["", *wrap(f"{verdict.subject}: {note}", WIDTH)]
        if verdict.counterexample:
            lines += ["", f"A counterexample for {verdict.subject}", *_counterexample(verdict.counterexample)]
    return "\n".join(lines)


def _counterexample(example: Counterexample) -> Iterator[str]:
    case, law, wanted = example.case, example.law, example.wanted
    setting = f"K = {case.k}, tokens 0 to {case.target.vocabulary - 1}, the text so far {_spelt(case.text)}"
    if case.rounds > 1:
        setting += f", {case.rounds} rounds"
    if case.sampling != PLAIN:
        setting += "".join(f", {name} {value}" for name, value in vars(case.sampling).items() if value is not None)
    yield setting
    yield ""

    worst = sorted({*law, *wanted}, key=lambda text: -abs(law.get(text, 0) - wanted.get(text, 0)))[:MOST_ROWS]
    prefixes = {text[:end] for text in worst for end in range(len(text))} | set(example.q)
    rows = [["after", "p", "q, as the drafter reported it"]]
    for prefix in sorted(prefixes, key=lambda text: (len(text), text))[:MOST_ROWS]:
        p = case.sampling.probs(case.target.score([*case.text, *prefix])[0])
        rows.append(
            [
                f"the text, {_spelt(prefix)}" if prefix else "the text",
                _row(p),
                _row(example.q[prefix]) if prefix in example.q else "-",
            ]
        )
    yield from _table(rows, indent="  ")
    yield ""

    rows = [
        ["next", f"came out in {example.samples:,} samples" if example.samples else "came out", "should be", "error"]
    ]
    for text in sorted(worst):
        got, should = law.get(text, 0.0), wanted.get(text, 0.0)
        rows.append([_spelt(text), f"{got:.6f}", f"{should:.6f}", f"{round(got - should, 6) + 0.0:+.6f}"])
    yield from _table(rows, indent="  ")


def _spelt(text: Iterable[int]) -> str:
    return " ".join(map(str, text))


def _row(probs: Probs) -> str:
    return "[" + ", ".join([f"{value:.4g}" for value in probs[:MOST_ROWS]] + ["..."] * (len(probs) > MOST_ROWS)) + "]"


def _table(rows: list[list[str]], indent: str = "") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield (indent + "  ".join(map(str.ljust, row, widths))).rstrip()
