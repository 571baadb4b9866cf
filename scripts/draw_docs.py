"""The docs' interactive page, the animation of its race, and the picture of the demo.

    python -m scripts.draw_docs all [OPTION…]    a new explore.html, images/race.gif and images/demo.png
    python -m scripts.draw_docs page             explore.html again, from the recording that is in it
    python -m scripts.draw_docs race             images/race.gif, from that page
    python -m scripts.draw_docs demo [OPTION…]   images/demo.png, from a new run

The files are in docs/, or in --docs FOLDER. Other options, such as --pair tiny, go to `minispec explore` and the demo.
The pictures need the `browser` extra and Chromium on PATH. The times are real, so use a quiet machine.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from minispec.explore.render import recording_in, render

SEED = ("--seed", "1")  # so that the texts stay the same; an option overrides it
FRAMES_A_SECOND = 10
MOST_FRAMES = 160
LAST_FRAME_MS = 3000
RACE_ALONE = """nav, h2, .lede, #race-controls, #race-verdict { display: none }
#race-track { margin: 0 -16px; padding: 16px; pointer-events: none } #race-timeline { margin-top: 0 }"""
COLUMNS = 110
TERMINAL = """<body style="margin: 0; color: {foreground}; background: {background}">
<pre style="display: inline-block; margin: 0; padding: 16px;
font: 14px/1.35 'DejaVu Sans Mono', Menlo, monospace">{code}</pre>"""


def record_page(page: Path, options: list[str]) -> None:
    subprocess.run([sys.executable, "-m", "minispec", "explore", *SEED, *options, "--out", page], check=True)


def render_page(page: Path) -> None:
    page.write_bytes(render(recording_in(page.read_text(encoding="utf-8"))).encode())


def draw_race(page: Path, out: Path) -> None:
    """Against `auto`, whose text is plain decoding's. Each frame sets the scrubber, so the pace is the recorded one."""
    runs = recording_in(page.read_text(encoding="utf-8"))["runs"]
    seconds = max(runs[name]["rounds"][-1]["end"] for name in ("plain", "auto"))
    count = min(MOST_FRAMES, max(1, round(seconds * FRAMES_A_SECOND)))
    frames = []
    with _browser_tab(width=880) as tab:
        tab.goto(page.resolve().as_uri())
        for method in ("fixed", "auto"):
            tab.check(f"#race-method [value={method}]")
            print(f"{method}: {tab.inner_text('#race-verdict')}")  # it says if the machine was busy
        tab.add_style_tag(content=RACE_ALONE)
        box = tab.locator("#race-track").bounding_box()
        for frame in range(count + 1):
            tab.eval_on_selector(
                "#race-scrubber",
                "(scrubber, value) => { scrubber.value = value; scrubber.dispatchEvent(new Event('input')) }",
                1000 * frame / count,
            )
            frames.append(Image.open(io.BytesIO(tab.screenshot(clip=box))).convert("RGB"))
    first, *rest = _in_one_palette(frames)
    durations = [round(1000 * seconds / count, -1)] * count + [LAST_FRAME_MS]
    first.save(out, save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)


def _in_one_palette(frames: list[Image.Image]) -> list[Image.Image]:
    """So that a frame stores only what changed. They are quantised as one picture, which keeps flat colours exact."""
    width, height = frames[0].size
    film = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames])).quantize(255)
    return [film.crop((0, top, width, top + height)) for top in range(0, film.height, height)]


def draw_demo(out: Path, options: list[str]) -> None:
    """Its stages 2 to 4."""
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS), "PYTHONUTF8": "1"}
    environment.pop("NO_COLOR", None)
    command = [sys.executable, "-m", "minispec.demo", *SEED, *options]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    lines = list(Text.from_ansi(output).split())
    start, end = (next(i for i, line in enumerate(lines) if line.plain.startswith(h)) for h in ("2. Fixed", "5. auto"))
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text("\n").join(lines[start : end - 1]))
    with _browser_tab(width=1200, device_scale_factor=1.5) as tab:
        tab.set_content(console.export_html(theme=MONOKAI, code_format=TERMINAL, inline_styles=True))
        picture = Image.open(io.BytesIO(tab.locator("pre").screenshot()))
    picture.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(out, optimize=True)


@contextmanager
def _browser_tab(width: int, **settings: Any) -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": width, "height": 1000}, reduced_motion="reduce", **settings)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("what", choices=["all", "page", "race", "demo"])
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments, options = parser.parse_known_args()
    what, page, images = arguments.what, arguments.docs / "explore.html", arguments.docs / "images"
    if options and what in ("page", "race"):
        parser.error(f"{what} runs no model, so it has no use for {options[0]}")
    images.mkdir(parents=True, exist_ok=True)
    if what == "all":
        record_page(page, options)
    if what == "page":
        render_page(page)
    if what in ("all", "race"):
        draw_race(page, images / "race.gif")
    if what in ("all", "demo"):
        draw_demo(images / "demo.png", options)


if __name__ == "__main__":
    main()
