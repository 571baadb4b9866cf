"""Which drafts read the target's ids."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from minispec import MinispecError, Options
from minispec.engine.api import Engine
from minispec.engine.pair import Pair
from minispec.model.cache import Reader
from minispec.model.checkpoint import EMBEDDING
from tests.support import TINY_DRAFT, TINY_TARGET, copy_model, edit_json, host, random_checkpoint
from tests.text.families import save


@pytest.fixture(scope="module")
def fine_tuned(tmp_path_factory):
    """The tiny target with two more tokens, and rows for them."""
    folder = copy_model(tmp_path_factory.mktemp("pair") / "target", TINY_TARGET, vocab_size=2050)
    (folder / "tokenizer_config.json").write_text(json.dumps({"additional_special_tokens": ["<ask>", "<say>"]}))
    tensors = load_file(folder / "model.safetensors")
    tensors[EMBEDDING] = np.concatenate([tensors[EMBEDDING], tensors[EMBEDDING][[70, 80]]])
    save_file(tensors, folder / "model.safetensors")
    return str(folder)


def test_a_draft_without_rows_for_the_targets_added_tokens_speculates(fine_tuned, backend):
    pair, prompt = Pair(fine_tuned, str(TINY_DRAFT), backend), "<ask>ROMEO:<say>\n"
    logits = host(Reader(pair.int8_draft).score(pair.encode(prompt, Options(raw=True)), 2))
    assert logits.shape == (2, 2050)
    assert logits.argmax(axis=1).max() < 2048

    plain, fixed_k = (
        Engine(pair).generate(prompt, Options(drafter=d, raw=True, max_tokens=16)) for d in ("none", "model")
    )
    assert {2048, 2049} < set(plain.prompt_tokens)
    assert fixed_k.tokens == plain.tokens
    assert fixed_k.stats.accepted > 0


def test_a_draft_with_more_tokens_than_the_target_never_guesses_them(fine_tuned):
    pair = Pair(str(TINY_TARGET), fine_tuned, "numpy")
    assert Reader(pair.int8_draft).vocabulary == 2048


def test_a_renamed_special_token_doesnt_make_another_tokenizer(tmp_path):
    path = copy_model(tmp_path / "draft") / "tokenizer.json"
    path.write_bytes(path.read_bytes().replace(b"<|endoftext|>", b"</s>"))
    assert Pair(str(TINY_TARGET), str(path.parent), "numpy").same_tokenizer


def test_a_vocabulary_that_stops_short_of_the_targets_is_another_tokenizer(tmp_path):
    path = random_checkpoint(tmp_path / "draft", vocab_size=1000) / "tokenizer.json"
    model = json.loads(path.read_bytes())["model"]
    vocab = {word: i for word, i in model["vocab"].items() if i < 1000}
    edit_json(path, model=model | {"vocab": vocab, "merges": [m for m in model["merges"] if "".join(m) in vocab]})
    assert not Pair(str(TINY_TARGET), str(path.parent), "numpy").same_tokenizer


def test_a_draft_with_another_tokenizer_is_never_given_the_targets_ids(tmp_path):
    pair = Pair(str(TINY_TARGET), str(save("mistral", copy_model(tmp_path / "draft"))), "numpy")
    for name in ("draft", "int8_draft"):
        with pytest.raises(MinispecError, match="another tokenizer"):
            getattr(pair, name)


@pytest.mark.parametrize("rows", [2048, 3000])
def test_a_draft_with_no_tokenizer_takes_the_targets_only_if_the_sizes_agree(tmp_path, rows):
    folder, warnings = random_checkpoint(tmp_path / "draft", vocab_size=rows), []
    (folder / "tokenizer.json").unlink()
    if rows == 3000:
        with pytest.raises(MinispecError, match="tokenizer.json"):
            Pair(str(TINY_TARGET), str(folder), "numpy")
        return
    pair = Pair(str(TINY_TARGET), str(folder), "numpy", warn=warnings.append)
    assert pair.same_tokenizer
    assert pair.target.output.outputs == pair.draft.output.outputs
    assert warnings == [f"{folder}: it has no tokenizer, and is taken to have the target's"]
