"""The page at each width, in each language and theme: every token is whole, clear of the others, and easy to read."""

import json
import shutil
import subprocess
import threading
from html import escape
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from minispec.explore.render import recording_in, render

pytestmark = pytest.mark.browser

REAL = recording_in((Path(__file__).parents[2] / "docs/explore.html").read_text(encoding="utf-8"))
FAULTS = Path(__file__).with_name("faults.js").read_text(encoding="utf-8")
WIDTHS = 360, 390, 1280


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("locale", ["en-GB", "zh-CN"])
@pytest.mark.parametrize("width", WIDTHS)
def test_no_token_is_cut_or_overprinted_and_nothing_scrolls_sideways(visit, width, locale, scheme):
    tab = visit(REAL, width=width, locale=locale, color_scheme=scheme)
    assert tab.evaluate(f"() => {{ {FAULTS}; return faults() }}") == []


@pytest.mark.parametrize("width", WIDTHS)
def test_sixteen_guesses_and_large_trees_fit_too(visit, recorded, two_levels, width):
    recording = recorded(k=16, max_tokens=12)
    recording["runs"]["auto"] = two_levels["runs"]["auto"]
    recording["spellings"] |= two_levels["spellings"]
    assert visit(recording, width=width).evaluate(f"() => {{ {FAULTS}; return faults() }}") == []


@pytest.mark.parametrize(
    "style, fault",
    [
        (".chip { max-width: 20px; overflow: hidden; white-space: pre }", "cut"),
        (".slot { margin-right: -20px }", "overprinted"),
        (".note { color: #aaa }", "contrast"),
        ("h2 { width: 500px }", "sideways"),
    ],
)
def test_each_kind_of_fault_would_be_found(visit, style, fault):
    tab = visit(REAL, width=390)
    tab.add_style_tag(content=style)
    assert any(fault in line for line in tab.evaluate(f"() => {{ {FAULTS}; return faults() }}"))


@pytest.mark.parametrize("dark", [0, 1])
def test_firefox_agrees(tmp_path, dark):
    """Playwright can't drive a stock Firefox, so the page checks itself in frames, and posts what it found."""
    if not (firefox := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("Firefox isn't installed")
    check = "update({language: '%s'}); parent.postMessage([...faults(), getComputedStyle(document.body).color], '*')"
    pages = [
        (width, render(REAL).replace("</body>", f"<script>{FAULTS}; {check % language}</script></body>"))
        for width in WIDTHS
        for language in ("en", "zh-CN")
    ]
    frames = "".join(f'<iframe width={width} height=800 srcdoc="{escape(page)}"></iframe>' for width, page in pages)
    post = "onmessage = ({data}) => fetch('/', {method: 'POST', body: JSON.stringify(data)})"
    found, done = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"<!doctype html><script>{post}</script>{frames}".encode() if self.path == "/" else b"")

        def do_POST(self):
            found.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()
            if len(found) == len(pages):
                done.set()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        preferences = {"ui.systemUsesDarkTheme": dark, "ui.prefersReducedMotion": 1, "network.dns.disabled": True}
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (tmp_path / "user.js").write_text("".join(lines))
        command = [
            firefox,
            "--headless",
            "--no-remote",
            "--profile",
            tmp_path,
            f"http://127.0.0.1:{server.server_port}/",
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            done.wait(180)
            process.terminate()
        server.shutdown()
    assert found == [["rgb(232, 234, 237)" if dark else "rgb(28, 32, 38)"]] * len(pages)
