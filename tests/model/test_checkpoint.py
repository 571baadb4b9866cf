"""Checkpoints as they really come, and as they really break."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from minispec import MinispecError
from minispec.engine.pair import Pair
from minispec.model.cache import Reader
from minispec.model.checkpoint import Checkpoint
from minispec.model.config import read_config
from minispec.model.shards import INDEX, WEIGHTS
from minispec.ops.backend import Ops
from tests.support import TINY_DRAFT, copy_model, edit_json, host, random_checkpoint

DOWN = "model.layers.1.mlp.down_proj.weight"


def logits(folder, backend="numpy"):
    return Reader(Pair(str(folder), None, backend).target).score([5, 900, 31, 77], 4)


def rewrite(folder, change):
    save_file(change(load_file(folder / WEIGHTS)), folder / WEIGHTS)


@pytest.fixture
def folder(tmp_path):
    return copy_model(tmp_path / "my model [v2]")


def test_shards_are_those_that_the_index_names_whatever_lies_beside_them(folder):
    tensors = load_file(folder / WEIGHTS)
    files = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in tensors if files[name] == file}, folder / file)
    (folder / INDEX).write_text(json.dumps({"weight_map": files}))
    (folder / WEIGHTS).unlink()
    save_file({DOWN: np.zeros_like(tensors[DOWN])}, folder / "stray.safetensors")
    assert np.array_equal(logits(folder), logits(TINY_DRAFT))

    (folder / "part-1.safetensors").unlink()
    with pytest.raises(MinispecError, match="part-1.safetensors is missing"):
        logits(folder)


def test_tensors_of_mixed_types_are_not_rounded_to_one(folder, backend):
    rewrite(folder, lambda tensors: {n: t.astype(np.float32) if "k_proj" in n else t for n, t in tensors.items()})
    assert np.array_equal(host(logits(folder, backend)), host(logits(TINY_DRAFT, backend)))


def test_an_untied_output_matrix_is_used(folder):
    rewrite(folder, lambda tensors: tensors | {"lm_head.weight": -tensors["model.embed_tokens.weight"]})
    edit_json(folder / "config.json", tie_word_embeddings=False)
    assert np.array_equal(logits(folder), -logits(TINY_DRAFT))


def test_json_files_saved_with_a_byte_order_mark_and_crlf_read_the_same(folder):
    for path in folder.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert np.array_equal(logits(folder), logits(TINY_DRAFT))


def test_rope_settings_mean_the_same_in_every_spelling(tmp_path):
    scaling = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
    spellings = [
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **scaling}},
        {"rope_parameters": None, "rope_theta": 500, "rope_scaling": {"rope_type": "llama3", **scaling}},
        {"rope_parameters": None, "rope_theta": 500, "rope_scaling": {"type": "llama3", **scaling}},
    ]
    for i, spelling in enumerate(spellings):
        frequencies = read_config(copy_model(tmp_path / str(i), **spelling)).frequencies
        np.testing.assert_allclose(frequencies[[0, 3, 15]], [1, 0.236943, 500 ** (-30 / 32) / 8], rtol=1e-4)


def test_the_generation_config_has_the_full_list_of_end_ids(folder):
    edit_json(folder / "generation_config.json", eos_token_id=[0, 7])
    assert read_config(folder).eos == {0, 7}
    (folder / "generation_config.json").unlink()
    assert read_config(folder).eos == {0}


PENALTIES = {"in the file": (1.1, 1.3, 1.1), "not in the file": (None, 1.3, None), "no file": ("absent", 1.3, 1.3)}


def with_penalties(folder, case):
    in_file, in_config, expected = PENALTIES[case]
    edit_json(folder / "config.json", repetition_penalty=in_config)
    edit_json(folder / "generation_config.json", repetition_penalty=in_file)
    if in_file == "absent":
        (folder / "generation_config.json").unlink()
    return expected


@pytest.mark.parametrize("case", PENALTIES)
def test_generation_settings_in_config_json_count_only_without_a_generation_config(folder, case):
    expected = with_penalties(folder, case)
    assert Checkpoint(folder).generation_config.get("repetition_penalty") == expected


@pytest.mark.models
@pytest.mark.parametrize("case", PENALTIES)
def test_transformers_resolves_generation_settings_alike(folder, case):
    from transformers import AutoModelForCausalLM

    expected = with_penalties(folder, case)
    assert AutoModelForCausalLM.from_pretrained(folder).generation_config.repetition_penalty == expected


def config(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def tensor(change):
    return lambda folder: rewrite(folder, lambda tensors: tensors | {DOWN: change(tensors[DOWN])})


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-100])


BREAKAGES = {
    "model.safetensors is truncated": truncate(WEIGHTS),
    "config.json is truncated": truncate("config.json"),
    "tokenizer.json is truncated": truncate("tokenizer.json"),
    "tokenizer.json: No such file": lambda folder: (folder / "tokenizer.json").unlink(),
    f"{DOWN} is missing": lambda folder: rewrite(folder, lambda ts: {n: t for n, t in ts.items() if n != DOWN}),
    "lm_head.weight is missing": config(tie_word_embeddings=False),
    f"{DOWN} has the shape": tensor(lambda t: t[:-1]),
    "stored as I8": tensor(lambda t: t.astype(np.int8)),
    "NaN": tensor(lambda t: np.full_like(t, np.nan)),
    "architecture 'gpt2'": config(model_type="gpt2"),
    "architecture 'LlamaForSequenceClassification'": config(architectures=["LlamaForSequenceClassification"]),
    "RoPE type 'yarn'": config(rope_scaling={"type": "yarn", "factor": 4}),
    "quantised": config(quantization_config={"quant_method": "gptq"}),
    "hidden_act 'gelu'": config(hidden_act="gelu"),
    "hidden_size is '96'": config(hidden_size="96"),
    "there is _orig_mod.model.embed_tokens.weight": lambda folder: rewrite(
        folder, lambda tensors: {f"_orig_mod.{name}": tensor for name, tensor in tensors.items()}
    ),
    "model.embed_tokens.weight has the shape (2048, 96)": config(vocab_size=2050),
    "model.layers.2.input_layernorm.weight is missing": config(num_hidden_layers=3),
    "PEFT adapter": lambda folder: (folder / "config.json").rename(folder / "adapter_config.json"),
    f"{INDEX} is missing": lambda folder: (folder / WEIGHTS).rename(folder / "model-00001-of-00001.safetensors"),
    f"{WEIGHTS} is missing": lambda folder: (folder / WEIGHTS).rename(folder / "training_args.bin"),
    "load the tokenizer with transformers": lambda folder: (folder / "tokenizer.json").rename(
        folder / "tokenizer.model"
    ),
    "pickle": lambda folder: (folder / WEIGHTS).rename(folder / "pytorch_model.bin"),
    "outside its folder": lambda folder: (
        (folder / WEIGHTS).rename(folder / INDEX).write_text('{"weight_map": {"a": "../b.safetensors"}}')
    ),
    "config.json is malformed: it names a file outside": config(transformers_weights="../b.safetensors"),
}


@pytest.mark.parametrize("cause", BREAKAGES)
def test_a_broken_checkpoint_gets_one_line_that_names_the_model_and_then_the_cause(folder, cause):
    BREAKAGES[cause](folder)
    with pytest.raises(MinispecError) as error:
        logits(folder)
    assert cause in str(error.value).replace(str(folder), "")
    assert str(error.value).startswith(str(folder))
    assert "\n" not in str(error.value)


def test_a_model_too_large_for_memory_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(Ops, "free_bytes", lambda self: 1000)
    with pytest.raises(MinispecError, match="doesn't fit in memory"):
        logits(TINY_DRAFT)


def test_a_vocabulary_smaller_than_the_tokenizers_is_refused(tmp_path):
    with pytest.raises(MinispecError, match="vocabulary of 2000 tokens, but the tokenizer has 2048"):
        logits(random_checkpoint(tmp_path / "model", vocab_size=2000))


def test_code_that_comes_with_a_checkpoint_is_not_run(folder):
    (folder / "modeling.py").write_text("raise SystemExit('run')")
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"})
    assert np.array_equal(logits(folder), logits(TINY_DRAFT))
