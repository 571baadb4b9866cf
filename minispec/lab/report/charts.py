"""What the charts share: colours, type, and labels that show a user's text as text."""

import io
import unicodedata
from contextlib import AbstractContextManager

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from minispec.lab.measure.speedups import Tally

# These differ in lightness too, for readers who see few colours.
BLUE, ORANGE, GREEN, RED, GREY, INK = "#1f66ad", "#e69500", "#1b9470", "#c43d2f", "#8a8f98", "#1d2127"
WIDTH = 8.0  # inches
LONGEST_LABEL = 22  # columns
# matplotlib brings the first. The others, where installed, supply Chinese, Japanese and Korean.
FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Hiragino Sans GB", "Microsoft YaHei")


def chart_style() -> AbstractContextManager[None]:
    """Charts are made and saved under this, whatever the user's matplotlibrc says."""
    ours = {
        "text.parse_math": False,
        "font.family": _fonts(),
        "font.size": 10.5,
        "axes.titlesize": 11,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "figure.constrained_layout.h_pad": 0.08,
        "grid.color": "#e6e8eb",
        "legend.frameon": False,
        "legend.fontsize": 10,
    }
    return style.context(["default", ours])


def new_chart(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def png(chart: Figure) -> bytes:
    file = io.BytesIO()
    chart.savefig(file, format="png", dpi=150)
    return file.getvalue()


def label(text: str) -> str:
    """One short line. A character that is invisible, or that no font has, is spelt out."""
    files = [font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _fonts()]
    fonts = [font_manager.get_font(file) for file in files]
    shown, columns = "", 0
    for character in text:
        drawable = character.isprintable() and any(font.get_char_index(ord(character)) for font in fonts)
        spelling = character if drawable else character.encode("unicode_escape").decode()
        columns += 2 if drawable and unicodedata.east_asian_width(character) in "WF" else len(spelling)
        if columns > LONGEST_LABEL:
            return f"{shown}…"
        shown += spelling
    return shown


def speedup_bars(axes: Axes, tallies: list[Tally]) -> None:
    """A bar for each from the top down, red if it loses to plain decoding, with a dot for each run."""
    for row, tally in enumerate(tallies):
        axes.barh(row, tally.speedup, 0.6, color=BLUE if tally.speedup >= 1 else RED)
        axes.plot(tally.spread, [row] * len(tally.spread), "o", ms=4, mfc="white", mec=INK)
        axes.text(0.99, row, f"{tally.speedup:.2f}×", transform=axes.get_yaxis_transform(), ha="right", va="center")
    axes.axvline(1, color=GREY, lw=1, zorder=0)
    widest = max(max(tally.speedup, *tally.spread) for tally in tallies)
    axes.set(title="Speed-up", xlim=(0, 1.35 * max(1, widest)), ylim=(len(tallies) - 0.5, -0.5))


def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in FONTS if name in installed]
