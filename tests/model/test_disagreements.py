"""Folders whose config, index and tensors disagree. Each is a small edit of the tiny draft.

The default tests say what must be loaded. The last, which needs torch, shows that transformers loads the same.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from minispec import MinispecError
from minispec.engine.pair import Pair
from minispec.model.cache import Reader
from minispec.model.checkpoint import EMBEDDING, HEAD
from minispec.model.shards import INDEX, WEIGHTS
from tests.support import TINY_DRAFT, copy_model, edit_json

TEXT = [5, 900, 31, 77]
LINEAR_ROPE = {"rope_type": "linear", "factor": 2.0}


def loaded(folder):
    notes = []
    return Reader(Pair(str(folder), None, "numpy", notify=notes.append).target).score(TEXT, len(TEXT)), notes


def config(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def tensors(change, file=WEIGHTS):
    return lambda folder: save_file(change(load_file(TINY_DRAFT / WEIGHTS)), folder / file)


def both(*edits):
    return lambda folder: [edit(folder) for edit in edits]


def write(name, value):
    return lambda folder: (folder / name).write_text(json.dumps(value))


def renamed(change):
    return tensors(lambda stored: {change(name): tensor for name, tensor in stored.items()})


def negated(stored):
    return {name: -tensor if "down_proj" in name else tensor for name, tensor in stored.items()}


def two_shards_with_a_stale_map(folder):
    stored = load_file(folder / WEIGHTS)
    save_file(negated(stored), folder / "a.safetensors")
    save_file(stored, folder / "b.safetensors")
    write(INDEX, {"metadata": {}, "weight_map": {EMBEDDING: "b.safetensors", "gone": "a.safetensors"}})(folder)
    (folder / WEIGHTS).unlink()


own_head = tensors(lambda stored: stored | {HEAD: stored[EMBEDDING][::-1].copy()})


class Case(NamedTuple):
    edit: Callable
    note: str = ""  # a part of its one note, if it gets one
    same_as: Callable = both()  # the edit that makes a folder with no disagreement, and the same model


CASES = {
    "a tied config with a head of its own": Case(
        own_head, "a different lm_head.weight", both(own_head, config(tie_word_embeddings=False))
    ),
    "a tied matrix stored twice": Case(tensors(lambda stored: stored | {HEAD: stored[EMBEDDING].astype(np.float32)})),
    "a tied matrix stored as the head": Case(renamed(lambda name: HEAD if name == EMBEDDING else name)),
    "more layers than the config says": Case(
        config(num_hidden_layers=1),
        "says 1 layers, but 2 are stored",
        both(config(num_hidden_layers=1), tensors(lambda stored: {n: t for n, t in stored.items() if ".1." not in n})),
    ),
    "a bias that the config doesn't ask for": Case(
        tensors(lambda stored: stored | {"model.layers.0.self_attn.q_proj.bias": np.ones(96, np.float32)}),
        "no place for the tensor model.layers.0.self_attn.q_proj.bias",
    ),
    "a value head": Case(
        tensors(lambda stored: stored | {f"v_head.{name}": np.ones(1, np.float32) for name in ("bias", "weight")}),
        "v_head.bias and 1 more",
    ),
    "RoPE's frequencies, as old checkpoints store them": Case(
        tensors(lambda stored: stored | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(16, np.float32)})
    ),
    "biases that aren't stored": Case(config(attention_bias=True), "taken as zero"),
    "a model saved without its head": Case(
        both(renamed(lambda name: name.removeprefix("model.")), config(architectures=["LlamaModel"]))
    ),
    "a model saved inside a wrapper": Case(
        both(renamed(lambda name: f"model.{name}"), config(architectures=["FSDPLlamaForCausalLM"]))
    ),
    "an index left from before": Case(
        both(tensors(negated, "old.safetensors"), write(INDEX, {"weight_map": {EMBEDDING: "old.safetensors"}})),
        "the single file is used",
    ),
    "an index whose map is out of date": Case(two_shards_with_a_stale_map),
    "a config that names its weights": Case(
        both(tensors(negated, "new.safetensors"), config(transformers_weights="new.safetensors")),
        same_as=tensors(negated),
    ),
    "rope_theta beside rope_parameters": Case(config(rope_theta=5.0)),
    "rope_scaling beside rope_parameters": Case(
        config(rope_scaling=LINEAR_ROPE, rope_parameters={"rope_type": "default", "rope_theta": 5.0}),
        "so rope_theta is 10000",
        config(rope_parameters=LINEAR_ROPE),
    ),
}


def edited(folder, edit):
    edit(copy_model(folder))
    return folder


@pytest.mark.parametrize("case", CASES)
def test_the_right_model_is_loaded_with_a_note_where_it_matters(tmp_path, case):
    edit, note, same_as = CASES[case]
    (logits, notes), (expected, none) = loaded(edited(tmp_path / "a", edit)), loaded(edited(tmp_path / "b", same_as))
    assert np.array_equal(logits, expected)
    assert [line.startswith(f"{tmp_path / 'a'}: ") and note in line for line in notes] == [True] * bool(note)
    assert none == []


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (write("adapter_config.json", {"peft_type": "LORA"}), "PEFT adapter"),
        (config(is_causal=False), "is_causal"),
        (config(attention_chunk_size=8), "attention_chunk_size"),
        (config(layer_types=["full_attention", "linear_attention"]), "linear_attention"),
    ],
)
def test_a_folder_that_transformers_would_run_as_another_model_is_refused(tmp_path, edit, cause):
    with pytest.raises(MinispecError, match=cause):
        loaded(edited(tmp_path / "a", edit))


def test_a_tied_matrix_that_is_stored_twice_is_held_once(tmp_path):
    target = Pair(str(edited(tmp_path / "a", CASES["a tied matrix stored twice"].edit)), None, "numpy").target
    assert target.output is target.embedding


@pytest.mark.models
@pytest.mark.parametrize("case", CASES)
def test_transformers_loads_the_same_model(tmp_path, case):
    import torch
    from transformers import AutoModelForCausalLM

    folder = edited(tmp_path / "a", CASES[case].edit)
    theirs = AutoModelForCausalLM.from_pretrained(folder, dtype="float32").requires_grad_(False)
    np.testing.assert_allclose(loaded(folder)[0], theirs(torch.tensor([TEXT])).logits[0], atol=1e-3)
