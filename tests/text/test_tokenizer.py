"""Token ids against the tokenizers library, for each family's way of splitting text."""

import json

import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Regex, normalizers, pre_tokenizers, processors

from minispec import MinispecError
from minispec.engine.pair import names
from minispec.model.hub import locate
from minispec.text.tokenizer import Tokenizer
from tests.support import TINY_DRAFT, edit_json

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CORPUS = "It's 2026, WE'LL  pay 12345 €!!\r\n\n    def f(x):\treturn x  # café 投机解码 🙂🙂 ...\n" * 3
FRAGMENTS = [
    *CORPUS.split(" "),
    " ",
    "  ",
    "\n",
    "\x04",
    "\x1c",
    "\x85",
    "\xa0",
    "e\u0301",
    "½",
    "<|end|>",
    "<think>",
    "'ſ",
]
# Long-settled blocks only: regex engines disagree on characters that are newer than they are.
CHARACTERS = st.characters(max_codepoint=0x52F) | st.characters(min_codepoint=0x2000, max_codepoint=0x2AFF)
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | CHARACTERS, max_size=25).map("".join)


def train(family):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=family == "llama 3"))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    if family == "smollm2":
        steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        alphabet.remove(chr(256 + 4))
    else:
        pattern = WORDS.replace("DIGITS", r"\p{N}{1,3}" if family == "llama 3" else r"\p{N}")
        steps = [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.train_from_iterator(
        [CORPUS], tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens(["<|begin|>", "<|end|>"])
    if family == "llama 3":
        begin = [("<|begin|>", tokenizer.token_to_id("<|begin|>"))]
        template = processors.TemplateProcessing(single="<|begin|> $A", special_tokens=begin)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    if family == "qwen":
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    return tokenizer


@pytest.fixture(
    scope="module", params=["tiny", "smollm2", "llama 3", "qwen", pytest.param("real", marks=pytest.mark.models)]
)
def both(request, tmp_path_factory):
    if request.param in ("tiny", "real"):
        folder = TINY_DRAFT if request.param == "tiny" else locate(names("default")[1], print)
    else:
        folder = tmp_path_factory.mktemp("tokenizer")
        train(request.param).save(str(folder / "tokenizer.json"))
    return Tokenizer(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@settings(max_examples=150)
@given(text=TEXTS, specials=st.booleans())
@example(text="a  1", specials=False)
@example(text="a\x04b !\x04!", specials=False)
@example(text="a<|endoftext|><|end|><think>", specials=False)
@example(text="a<|endoftext|><|end|><think>", specials=True)
def test_ids_are_those_of_the_tokenizers_library(both, text, specials):
    ours, theirs = both
    theirs.encode_special_tokens = not specials
    assert [*ours.prefix, *ours.encode(text, specials)] == theirs.encode(text).ids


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
