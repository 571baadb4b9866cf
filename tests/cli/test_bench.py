import json

import pytest

from minispec.engine.prompt_file import Entry
from minispec.lab.measure.bench import METHODS, Timing, Trial, summary, trials

TINY = ("bench", "--pair", "tiny", "--backend", "cpu", "--max-tokens", 10)


@pytest.fixture
def prompts(tmp_path):
    path = tmp_path / "p.jsonl"
    path.write_text('{"prompt": "ROMEO:", "task": "[/x]\\u001b"}\n{"prompt": "import os", "task": "code"}\n')
    return path


def test_json_covers_every_method_by_task(cli, prompts):
    result = json.loads(cli(*TINY, "--prompts", prompts, "--repeats", 2, "--json").out)
    rows = {(row["task"], row["method"]): (row["runs"], row["same_text"]) for row in result["summary"]}
    runs = {"[/x]\x1b": 2, "code": 2, None: 4}
    assert rows == {(task, method): (count, count) for task, count in runs.items() for method in METHODS}
    assert {
        timing["details"]["reused_tokens"] for trial in result["trials"] for timing in trial["timings"].values()
    } == {0}


def test_the_table_shows_the_chosen_methods_and_task_names_as_text(cli, prompts):
    out = cli(*TINY, "--prompts", prompts, "--drafter", "lookup", "--verifier", "block").out
    assert "[/x]\\x1b" in out
    assert [method for method in METHODS if f" {method} " in out] == ["plain", "lookup+block"]


def test_the_methods_take_turns_at_going_first():
    order = []
    list(trials({name: lambda prompt, name=name: order.append(name) for name in "abc"}, [Entry("x")] * 3))
    assert "".join(order) == "abcbcacab"


def test_speed_ups_are_geometric_means_that_leave_out_one_token_answers():
    def trial(plain, auto):
        tokens = [0] * (11 if plain else 1)
        return Trial("t", {"plain": Timing(tokens, 1.0, plain, {}), "auto": Timing(tokens, 1.5, auto, {})})

    row = summary([trial(10, 20), trial(5, 40), trial(None, None)], "plain")[-1]
    figures = [row[name] for name in ("speedup", "speedup_min", "speedup_max", "ttft_ratio", "worst_time_ratio")]
    assert figures == pytest.approx([4, 2, 8, 1.5, 1.5])
