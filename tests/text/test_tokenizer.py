"""Token ids against the tokenizers library, for each family's way of splitting text."""

import json

import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minispec import MinispecError
from minispec.engine.pair import names
from minispec.model.hub import locate
from minispec.text.tokenizer import Tokenizer
from tests.support import TINY_DRAFT, edit_json
from tests.text.families import BYTE_LEVEL, CORPUS, SENTENCEPIECE, save

ADDED = ["<|end|>", "<think>", "<s>", "</s>", "<strip>", "<0x41>"]
FRAGMENTS = [*CORPUS.split(" "), *ADDED, " ", "  ", "\n", "\x04", "\x1c", "\x85", "\xa0", "e\u0301", "½", "'ſ"]
# Long-settled blocks only: regex engines disagree on characters that are newer than they are.
CHARACTERS = st.characters(max_codepoint=0x52F) | st.characters(min_codepoint=0x2000, max_codepoint=0x2AFF)
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | CHARACTERS, max_size=25).map("".join)


@pytest.fixture(
    scope="module", params=["tiny", *BYTE_LEVEL, *SENTENCEPIECE, pytest.param("real", marks=pytest.mark.models)]
)
def both(request, tmp_path_factory):
    if request.param in ("tiny", "real"):
        folder = TINY_DRAFT if request.param == "tiny" else locate(names("default")[1], print)
    else:
        folder = save(request.param, tmp_path_factory.mktemp("tokenizer"))
    return Tokenizer(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@settings(max_examples=100)
@given(text=TEXTS, specials=st.booleans())
@example(text="a  1", specials=False)
@example(text="a</s>b </s> c<think>d <think> e", specials=True)
@example(text="a \x1c\n<strip>\xa0\x1c b repay pay.", specials=True)
@example(text="a\x04b !\x04!", specials=False)
@example(text="a<|endoftext|><|end|><think>", specials=False)
@example(text="a<|endoftext|><|end|><think>", specials=True)
def test_ids_are_those_of_the_tokenizers_library(both, text, specials):
    ours, theirs = both
    theirs.encode_special_tokens = not specials
    assert [*ours.prefix, *ours.encode(text, specials)] == theirs.encode(text).ids


@given(text=TEXTS, start=st.integers(0, 9), end=st.integers(0, 30))
@example(text="🙂 <s>🙂", start=2, end=10)
def test_any_stretch_of_bytes_has_ordinary_ids_that_spell_it(both, text, start, end):
    ours, _ = both
    data = text.replace("▁", "").encode()[start:end]
    data = bytes(byte for byte in data if bytes([byte]) in ours.pieces)  # SmolLM2 lacks a few
    ids = ours.from_bytes(data)
    assert ours.to_bytes(ids) == data
    assert ours.special_ids.isdisjoint(ids)


@pytest.mark.parametrize(
    "text", [" " * 1_000_000 + "x", "a" * 200_000, "\n" * 200_000], ids=["spaces", "a", "newlines"]
)
def test_a_long_run_of_one_character_comes_back_whole(text):
    tokenizer = Tokenizer(TINY_DRAFT)
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("Unigram", lambda spec: {"model": {"type": "Unigram"}}),
        ("byte_fallback", lambda spec: {"model": spec["model"] | {"byte_fallback": True}}),
        ("order of its ids", lambda spec: {"model": spec["model"] | {"merges": spec["model"]["merges"][::-1]}}),
        ("isn't byte-level", lambda spec: {"pre_tokenizer": {"type": "Metaspace"}}),
        ("ByteLevel pre-tokenizer", lambda spec: {"pre_tokenizer": spec["pre_tokenizer"] | {"add_prefix_space": True}}),
        ("Lowercase", lambda spec: {"normalizer": {"type": "Lowercase"}}),
    ],
)
def test_a_tokenizer_that_we_cant_reproduce_is_refused(tmp_path, cause, change):
    path = tmp_path / "tokenizer.json"
    path.write_bytes((TINY_DRAFT / path.name).read_bytes())
    edit_json(path, **change(json.loads(path.read_bytes())))
    with pytest.raises(MinispecError, match=f"can't reproduce this tokenizer: .*{cause}"):
        Tokenizer(tmp_path)
