"""What the charts share: colours, type, and labels that show a user's text as text."""

import io
from contextlib import AbstractContextManager

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from minispec.lab.measure.speedups import Comparison
from minispec.lab.report.exhibit import shortened

# These differ in lightness too, for readers who see few colours.
BLUE, ORANGE, GREEN, RED, GREY, INK = "#1f66ad", "#e69500", "#1b9470", "#c43d2f", "#8a8f98", "#1d2127"
PURPLE = "#7a4fb0"
WIDTH = 5.0  # inches: so narrow that the type is still 10 px high on a phone's 400 px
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
        "legend.columnspacing": 1.2,
    }
    return style.context(["default", ours])


def new_chart(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def png(chart: Figure) -> bytes:
    file = io.BytesIO()
    chart.savefig(file, format="png", dpi=160)
    return file.getvalue()


def labels(texts: list[str], limit: int) -> list[str]:
    """One short, distinct line for each. A character that is invisible, or that no font has, is spelt out."""
    files = [font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _fonts()]
    fonts = [font_manager.get_font(file) for file in files]

    def spelt(character: str) -> str:
        drawable = character.isprintable() and any(font.get_char_index(ord(character)) for font in fonts)
        return character if drawable else character.encode("unicode_escape").decode()

    return shortened([list(map(spelt, text)) for text in texts], limit)


def speedup_bars(axes: Axes, methods: list[Comparison]) -> None:
    """A bar for each from the top down, red if it loses to plain decoding, with a dot for each trial."""
    for row, method in enumerate(methods):
        axes.barh(row, method.speedup, 0.6, color=BLUE if method.speedup >= 1 else RED)
        axes.plot(method.ratios, [row] * len(method.ratios), "o", ms=4, mfc="white", mec=INK)
        axes.text(0.99, row, f"{method.speedup:.2f}×", transform=axes.get_yaxis_transform(), ha="right", va="center")
    axes.axvline(1, color=GREY, lw=1, zorder=0)
    widest = max(ratio for method in methods for ratio in method.ratios)
    axes.set(title="Speed-up (dots: single prompts)", xlim=(0, 1.35 * max(1, widest)), ylim=(len(methods) - 0.5, -0.5))


def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in FONTS if name in installed]
