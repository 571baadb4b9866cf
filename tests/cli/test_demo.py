import re
import subprocess
import sys

from tests.support import TINY_TARGET, offline_environment

TINY = ("demo", "--pair", "tiny", "--max-tokens", 30, "--seed", 0)


def test_without_the_hub_the_demo_says_so_and_shows_everything_on_the_tiny_pair(tmp_path):
    command = [sys.executable, "-m", "minispec.demo", "--seed", "0"]
    result = subprocess.run(command, env=offline_environment(tmp_path), capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert re.search("can't be reached.*tiny pair", result.stderr)
    for figure in ("α", "r", "v", "predicted speed-up", "measured speed-up", "auto"):
        assert re.search(rf"^ ?{figure} +\d+\.\d", result.stdout, re.MULTILINE), figure
    assert "The two texts are identical" in result.stdout
    assert result.stdout.count("⟦") > 1  # more than the legend's
    assert "\x1b" not in result.stdout


def test_the_sampled_round_obeys_the_rule_that_it_shows(cli):
    rows = re.findall(r"(\d\.\d{3}) +(\d\.\d{3}) +(accepted|rejected)", cli(*TINY).out)
    assert {fate for *_, fate in rows} == {"accepted", "rejected"}
    assert all((float(u) < float(ratio)) == (fate == "accepted") for ratio, u, fate in rows)


def test_step_shows_one_round_for_each_key_press(cli):
    assert re.findall(r"Round (\d+)", cli(*TINY, "--step", stdin=b"\n\nq\n\n").out) == ["1", "2"]


def test_a_loss_on_a_tiny_pair_is_explained(cli, monkeypatch):
    monkeypatch.setattr("minispec.cli.tour._ratio", lambda run, plain: 0.8)
    assert "This target is too small" in cli(*TINY).out


def test_a_prompt_stays_text(cli):
    status, out, _ = cli(*TINY, "[/bold] :smile: \x1b[2J")
    assert status == 0
    assert "[/bold] :smile: \\x1b[2J" in out


def test_one_token_and_no_draft_still_make_a_demo(cli):
    assert "no speed to compare" in cli(*TINY, "--max-tokens", 1).out
    assert "lookup copies" in cli(*TINY, "--target", TINY_TARGET).out
