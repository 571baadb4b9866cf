"""Each family against logits that transformers gave. golden/record.py makes them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from minispec.model.cache import Reader
from minispec.model.checkpoint import Checkpoint
from minispec.model.config import read_config
from minispec.model.families import FAMILIES
from minispec.model.weights import build
from tests.support import edit_json, host

GOLDEN = Path(__file__).parent / "golden"
CASES = sorted(path.parent.name for path in GOLDEN.glob("*/expected.npz"))


@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_that_transformers_gave(ops, case):
    checkpoint, expected = Checkpoint(GOLDEN / case), np.load(GOLDEN / case / "expected.npz")
    model, tokens = build(checkpoint.config, checkpoint.tensor, ops, 32), expected["tokens"].tolist()
    reader = Reader(model)
    np.testing.assert_allclose(host(reader.score(tokens[:-1], len(tokens) - 1)), expected["logits"][:-1], atol=2e-4)
    np.testing.assert_allclose(host(reader.score(tokens)), expected["logits"][-1:], atol=2e-4)


def test_every_family_has_a_case():
    assert {json.loads((GOLDEN / case / "config.json").read_bytes())["model_type"] for case in CASES} == set(FAMILIES)


def config_of(tmp_path, case, changes, without=()):
    folder, notes = shutil.copytree(GOLDEN / case, tmp_path / case), []
    settings = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps({key: settings[key] for key in settings.keys() - set(without)}))
    edit_json(folder / "config.json", **changes)
    return read_config(folder, notes.append), notes


def test_keys_that_are_left_out_get_the_familys_defaults(tmp_path):
    smollm3, _ = config_of(tmp_path, "smollm3", {}, ["no_rope_layers", "tie_word_embeddings", "rope_parameters"])
    assert (smollm3.without_rope, smollm3.tied) == ({3}, True)
    assert smollm3.frequencies[1] == pytest.approx(2e6 ** (-1 / 3))
    assert config_of(tmp_path, "qwen3", {}, ["head_dim"])[0].head_dim == 128
    assert config_of(tmp_path, "mistral", {}, ["sliding_window"])[0].context == 4096


def test_a_llamas_sliding_window_ends_its_context_since_transformers_applies_it(tmp_path):
    assert config_of(tmp_path, "llama-3", {"sliding_window": 4})[0].context == 4


def test_keys_that_the_family_doesnt_read_change_nothing(tmp_path):
    foreign = {"no_rope_layers": [0, 0], "use_sliding_window": True, "head_norm": True}
    llama, _ = config_of(tmp_path, "llama-3", foreign)
    assert (llama.without_rope, llama.context, llama.head_norm) == (frozenset(), 2048, False)
    assert config_of(tmp_path, "qwen2", {"attention_bias": True, "mlp_bias": True})[0].biased == ("q", "k", "v")


SLIDING = {"use_sliding_window": True, "sliding_window": 16, "layer_types": None}


@pytest.mark.parametrize(
    ("case", "changes", "window"),
    [
        ("mistral", {}, 40),
        ("mistral", {"sliding_window": None}, None),
        ("mistral", {"sliding_window": 131072}, None),
        ("qwen2", {"sliding_window": 16}, None),
        ("qwen2", SLIDING, None),  # only layers from max_window_layers on slide
        ("qwen2", SLIDING | {"max_window_layers": 1}, 16),
        ("qwen3", SLIDING | {"layer_types": ["full_attention", "sliding_attention"]}, 16),
    ],
)
def test_a_sliding_window_that_applies_becomes_the_context(tmp_path, case, changes, window):
    config, notes = config_of(tmp_path, case, changes)
    whole = json.loads((GOLDEN / case / "config.json").read_bytes())["max_position_embeddings"]
    assert config.context == (window or whole)
    assert [f"window of {window} tokens" in note for note in notes] == [True] * bool(window)
