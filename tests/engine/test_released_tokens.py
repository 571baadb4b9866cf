"""The text that a seed gives is public. These tokens were recorded with release 0.1.0, on the tiny pair.

The exception is sampled lookup on the repeated function, where lookup now follows a loop further (see CHANGELOG.md).
"""

import json
from pathlib import Path

import pytest

from minispec import Options
from tests.support import favourable_engine

CASES = [json.loads(line) for line in Path(__file__).with_name("released_tokens.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case["options"].values())))
def test_a_seed_gives_the_tokens_that_it_gave_in_the_release(tiny, case):
    engine = favourable_engine(tiny)
    if case["options"].get("drafter") != "auto":
        engine = engine.with_draft(tiny.draft)  # as recorded; the int8 draft has another q
    assert engine.generate(case["prompt"], Options(**case["options"])).tokens == case["tokens"]
