import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from minispec.explore.render import recording_in


@pytest.mark.browser
def test_one_command_makes_the_page_and_both_pictures(tmp_path):
    options = ["--docs", tmp_path, "--pair", "tiny", "--backend", "numpy", "--max-tokens", "8"]
    subprocess.run(
        [sys.executable, "-m", "scripts.draw_docs", "all", *options], cwd=Path(__file__).parents[2], check=True
    )
    assert "tiny" in recording_in((tmp_path / "explore.html").read_text(encoding="utf-8"))["settings"]["target"]
    with Image.open(tmp_path / "images/race.gif") as race, Image.open(tmp_path / "images/demo.png") as demo:
        assert race.n_frames > 1
        assert demo.height > 500
