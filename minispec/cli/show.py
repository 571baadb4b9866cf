"""Tokens and rounds as the demo draws them."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from minispec.cli.terminal import printable
from minispec.decode import Round
from minispec.engine.records import Token
from minispec.text.tokenizer import Tokenizer

# An origin's style, the brackets that stand in for it without colour, and its meaning.
LOOKS = {
    "accepted": ("green", "{}", "accepted guess"),
    "resampled": ("red underline", "⟦{}⟧", "resampled after a rejection"),
    "bonus": ("bold bright_blue", "⟨{}⟩", "bonus after a full accept"),
    "plain": ("", "‹{}›", "no guess made"),
}


class Screen:
    def __init__(self, console: Console, tokenizer: Tokenizer) -> None:
        self._console, self._tokenizer = console, tokenizer
        self._coloured = console.color_system is not None and not console.no_color

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(printable(text), style))

    def heading(self, text: str) -> None:
        self.say()
        self._console.rule(Text(text, "bold"), align="left", style="dim")

    def legend(self) -> None:
        self._console.print(Text("   ").join(self._marked(look[2], origin) for origin, look in LOOKS.items()), "\n")

    def tokens(self, tokens: Iterable[Token], marked: bool) -> None:
        for token in tokens:
            if token.text:
                text = self._marked(token.text, token.origin) if marked else Text(printable(token.text))
                self._console.print(text, end="", soft_wrap=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
        table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=any(header))
        for row in rows:
            table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
        self._console.print(table)

    def round(self, round_: Round, token_rule: bool = True) -> None:
        """Each guess with p, q, u and its fate. Block verification's draws belong to no single guess."""
        assert round_.p is not None and round_.q is not None
        rows: list[list[str | Text]] = []
        for i, x in enumerate(round_.guesses):
            p, q = float(round_.p[i, x]), float(round_.q[i, x])
            u = f"{round_.u[i]:.3f}" if token_rule and i < len(round_.u) else ""
            fate = Text("dropped", "dim")
            if i <= round_.accepted:
                fate = Text("accepted", "green") if i < round_.accepted else Text("rejected", "red")
            rows.append([self._spelling(x), f"{p:.3f}", f"{q:.3f}", f"{min(1, p / q):.3f}", u, fate])
        last, origin = round_.tokens[-1], round_.origins[-1]
        fate = Text("resampled from max(0, p − q)" if origin == "resampled" else f"{origin}, from p", LOOKS[origin][0])
        rows.append([self._spelling(last), f"{float(round_.p[round_.accepted, last]):.3f}", "", "", "", fate])
        self.table(["token", "p", "q", "min(1, p/q)", "u", "fate"], rows)

    def _spelling(self, token: int) -> str:
        return repr(self._tokenizer.decode([token]))

    def _marked(self, text: str, origin: str) -> Text:
        style, brackets, _ = LOOKS[origin]
        if not self._coloured:
            return Text(brackets.format(printable(text)))
        visible = text.replace("\n", "↵\n") if text.isspace() and origin in ("resampled", "bonus") else text
        return Text(printable(visible), style)
