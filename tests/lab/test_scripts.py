"""scripts/figures.py and bench_peers.py, on the tiny pair."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from minispec.engine.pair import names
from tests.lab import made_up
from tests.support import offline_environment

pytestmark = pytest.mark.slow
SCRIPTS = Path(__file__).parents[2] / "scripts"

# In place of llama-server: its two endpoints, as far as bench_peers.py uses them.
SERVER = """
import http.server, json, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        count = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["n_predict"]
        self.do_GET()
        timings = {"prompt_ms": 500, "predicted_ms": 20 * (count - 1)}
        self.wfile.write(json.dumps({"tokens": [7] * count, "timings": timings}).encode())

http.server.HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "p.jsonl").write_text("\n".join(json.dumps({"prompt": f"ROMEO:\n{n} nights"}) for n in range(3)))
    (tmp_path / "llama-server").write_text(f"#!{sys.executable}{SERVER}")
    (tmp_path / "llama-server").chmod(0o755)

    def run(name, *arguments):
        tiny = ["--pair", "tiny", "--backend", "numpy", "--prompts", "p.jsonl", "--max-tokens", "6"]
        command = [sys.executable, SCRIPTS / name, *tiny, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=offline_environment(tmp_path), capture_output=True, text=True)

    return run


def test_figures_takes_every_section_from_one_prefill_and_keeps_those_of_an_earlier_run(script, tmp_path):
    sizes = ["--context", "200", "--repeats", "1", "--other", names("tiny")[1], "--quick", "--charts", "images"]
    assert script("figures.py", "command", "drafts", "lab", *sizes).returncode == 0
    done = script("figures.py", "greedy", "sampled:2", "long", "costs", "other:3", "--peer", "llama:q4_0", *sizes)
    saved = json.loads((tmp_path / "figures.json").read_text())
    assert set(saved) == {"command", "useless", "dearer", "greedy", "sampled", "long", "costs", "other", "lab"}
    assert done.returncode == 0 and (tmp_path / "images" / "drafts.png").exists()
    assert done.stdout.count("## ") == 10 and "| llama:q4_0 | 50.0 |" in done.stdout
    assert [len(saved[name]["trials"]) for name in ("greedy", "sampled", "long", "other")] == [3, 2, 4, 1]
    for trial in (trial for name in ("greedy", "sampled", "long", "other") for trial in saved[name]["trials"]):
        ours = {run["method"]: run for run in trial["runs"] if run["rounds"] is not None}
        assert {run["reused_tokens"] for run in ours.values()} == {trial["prompt_tokens"] - 1}
        assert ours["auto"]["tokens"] == ours["plain"]["tokens"]
        assert ours["auto, no draft model"]["accepted_from"]["draft"] == 0
    assert script("figures.py", "--show").stdout == done.stdout


def test_a_changed_text_and_a_failed_job_are_reported_and_what_was_measured_is_kept(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from figures import run_job

    def job():
        yield "greedy", {"methods": ["plain", "auto"], "trials": [made_up.trial(made_up.run("auto", [1], [12]))]}
        changed = made_up.run("auto", [1], [12], tokens=[1] * 13)
        yield "long", {"methods": ["plain", "auto"], "trials": [made_up.trial(changed)]}
        raise ConnectionError("the peer went away")

    faults = run_job("pair", job(), {}, tmp_path / "figures.json")
    assert faults == ["in long, a text of auto's isn't plain decoding's", "pair stopped early: the peer went away"]
    assert set(json.loads((tmp_path / "figures.json").read_text())) == {"greedy", "long"}


def test_figures_doesnt_overwrite_a_file_that_isnt_its_own(script, tmp_path):
    (tmp_path / "figures.json").write_text('{"mine": 1}')
    assert script("figures.py").returncode == 2 and (tmp_path / "figures.json").read_text() == '{"mine": 1}'


def test_a_peer_is_timed_by_its_own_clock(script):
    rows = json.loads(script("bench_peers.py", "plain", "llama:q4_0", "--json").stdout)["summary"]
    assert [rows[-1][name] for name in ("tokens_per_s", "same_text", "tokens_per_round")] == [
        pytest.approx(50),
        0,
        None,
    ]
