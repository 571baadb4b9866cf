"""The docs' pictures of the page and of the demo.

python -m scripts.draw_docs page           docs/explore.html again, from the recording that is in it
python -m scripts.draw_docs race [auto]    docs/images/race.gif, from that page
python -m scripts.draw_docs demo [OPTION…] docs/images/demo.png, from a new run of the demo

The last two need the `browser` extra, and Chromium on PATH.
"""

import io
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from minispec.explore.render import recording_in, render

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "explore.html"
FRAMES_A_SECOND = 8
LAST_FRAME_MS = 3000
COLUMNS = 110
TERMINAL = """<body style="margin: 0"><pre style="display: inline-block; margin: 0; padding: 16px; color: {foreground};
background: {background}; font: 14px/1.35 'DejaVu Sans Mono', Menlo, monospace">{code}</pre>"""


def page() -> None:
    PAGE.write_bytes(render(recording_in(PAGE.read_text(encoding="utf-8"))).encode())


def race(method: str = "fixed") -> None:
    """In real time, by moving the page's scrubber, so that this machine's speed plays no part."""
    runs = recording_in(PAGE.read_text(encoding="utf-8"))["runs"]
    seconds = max(runs[name]["rounds"][-1]["end"] for name in ("plain", method))
    count = min(160, max(1, round(seconds * FRAMES_A_SECOND)))
    frames = []
    with _browser_tab(width=880) as tab:
        tab.goto(PAGE.as_uri())
        tab.check(f"#race-method [value={method}]")
        tab.add_style_tag(
            content="#race { margin: -16px; padding: 16px } nav, #race-play, #race-scrubber, #race-pace, #race-verdict"
            "{ display: none } #race-clock { text-align: left; font-weight: bold }"
        )
        for frame in range(count + 1):
            tab.eval_on_selector(
                "#race-scrubber",
                "(scrubber, value) => { scrubber.value = value; scrubber.dispatchEvent(new Event('input')) }",
                1000 * frame / count,
            )
            frames.append(Image.open(io.BytesIO(tab.locator("#race").screenshot())).convert("RGB"))
    # With one palette, a frame stores only what changed.
    palette = frames[count * 2 // 3].quantize(48, Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations = [round(1000 * seconds / count, -1)] * count + [LAST_FRAME_MS]
    first.save(DOCS / "images/race.gif", save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)


def demo(*options: str) -> None:
    """Its stages 2 to 4."""
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS), "PYTHONUTF8": "1"}
    environment.pop("NO_COLOR", None)
    command = [sys.executable, "-m", "minispec.demo", *options]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    lines = list(Text.from_ansi(output).split())
    start, end = (next(i for i, line in enumerate(lines) if line.plain.startswith(h)) for h in ("2. Fixed", "5. auto"))
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text("\n").join(lines[start : end - 1]))
    with _browser_tab(width=1200, device_scale_factor=1.5) as tab:
        tab.set_content(console.export_html(theme=MONOKAI, code_format=TERMINAL, inline_styles=True))
        picture = Image.open(io.BytesIO(tab.locator("pre").screenshot()))
    picture.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(DOCS / "images/demo.png", optimize=True)


@contextmanager
def _browser_tab(width: int, **settings: Any) -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": width, "height": 1000}, reduced_motion="reduce", **settings)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["page"]:
            page()
        case ["race"] | ["race", "fixed" | "auto"]:
            race(*sys.argv[2:])
        case ["demo", *options]:
            demo(*options)
        case _:
            sys.exit(__doc__)
