"""A model's tokenizer.json as a tiktoken encoding, with the ids that the tokenizers library gives."""

import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import regex
import tiktoken

from minispec.common.errors import MinispecError
from minispec.common.files import fields_of, read_json

GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
Spec = dict[str, Any]


class _UnsupportedError(Exception):
    pass


class Tokenizer:
    """Byte-level BPE. Text is split into words here, and tiktoken merges each word's bytes."""

    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        spec = read_json(path)
        with fields_of(path):
            try:
                self._read(spec)
            except _UnsupportedError as error:
                raise MinispecError(f"{path}: minispec can't reproduce this tokenizer: {error}") from None

    def _read(self, spec: Spec) -> None:
        model, added = spec["model"], spec.get("added_tokens") or []
        if model.get("type", "BPE") != "BPE":
            raise _UnsupportedError(f"it is {model['type']}, not byte-level BPE")
        for feature in ("byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"):
            if model.get(feature):
                raise _UnsupportedError(f"it uses {feature}")
        if any(token.get(flag) for token in added for flag in ("lstrip", "rstrip", "single_word")):
            raise _UnsupportedError("an added token uses lstrip, rstrip or single_word")
        self._splits = _splits(spec["pre_tokenizer"])
        self._nfc = _is_nfc(spec.get("normalizer"))
        self.prefix = _prefix(spec.get("post_processor"))  # what a text without a template starts with

        self._added = {token["content"]: token["id"] for token in added}
        specials = {token["content"] for token in added if token["special"]}
        self.special = _any_of(specials)
        self._added_pattern = {True: _any_of(self._added), False: _any_of(self._added.keys() - specials)}

        alphabet = _alphabet()
        words = {word: i for word, i in model["vocab"].items() if word not in self._added or len(word) == 1}
        pieces = {i: word.translate(alphabet).encode("latin-1") for word, i in words.items()}
        ranks = {pieces[i]: i for i in _reachable(model, words)}
        self._missing = bytes(byte for byte in range(256) if bytes([byte]) not in ranks)
        if self._missing and model.get("unk_token"):
            raise _UnsupportedError("it turns some bytes into an unknown token")
        self._encoding = tiktoken.Encoding("minispec", pat_str="", mergeable_ranks=ranks, special_tokens={})

        pieces |= {i: word.encode() for word, i in self._added.items()}
        self.pieces = [pieces.get(i, b"") for i in range(max(pieces) + 1)]  # the bytes that each id means
        self.longest = max(map(len, self.pieces))

    def encode(self, text: str, specials: bool = False) -> Iterator[int]:
        """Ids, lazily. Unless `specials` is set, a special token's spelling is ordinary text."""
        for i, part in enumerate(self._added_pattern[specials].splititer(text)):
            if i % 2:
                yield self._added[part]
                continue
            words: Iterable[str] = [unicodedata.normalize("NFC", part) if self._nfc else part]
            for pattern in self._splits:
                words = _isolate(pattern, words)
            for word in words:
                # Going word by word lets us drop the bytes that the vocabulary lacks, as tokenizers
                # does. tiktoken's own splitting panics on those, and on a million spaces.
                if known := word.encode().translate(None, self._missing):
                    yield from self._encoding._encode_single_piece(known)

    def decode(self, tokens: Iterable[int]) -> str:
        return b"".join(self.pieces[token] for token in tokens).decode(errors="replace")


def _alphabet() -> dict[int, int]:
    """Byte-level vocabularies spell a printable byte as itself, and the others from U+0100 on."""
    unprintable = [*range(33), *range(127, 161), 173]
    return {256 + i: byte for i, byte in enumerate(unprintable)}


def _reachable(model: Spec, words: dict[str, int]) -> Iterable[int]:
    """The ids that BPE can produce. tiktoken merges the lowest id first, so the merges must agree."""
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    merged = [model["vocab"]["".join(pair)] for pair in pairs]
    if merged != sorted(merged):
        raise _UnsupportedError("its merges aren't in the order of its ids")
    if model.get("ignore_merges"):
        return words.values()
    made = set(merged)
    return [i for word, i in words.items() if len(word) == 1 or i in made]


def _steps(spec: Spec | None, key: str) -> list[Spec]:
    return [] if spec is None else spec[key] if spec["type"] == "Sequence" else [spec]


def _splits(pre_tokenizer: Spec | None) -> list[regex.Pattern[str]]:
    steps, patterns = _steps(pre_tokenizer, "pretokenizers"), []
    if not steps or steps[-1]["type"] != "ByteLevel":
        raise _UnsupportedError("it isn't byte-level")
    for step in steps:
        match step:
            case {"type": "Digits", "individual_digits": single}:
                patterns.append(r"\p{N}" if single else r"\p{N}+")
            case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}:
                patterns.append(pattern)
            case {"type": "ByteLevel", "add_prefix_space": False}:
                patterns += [GPT2_WORDS] if step.get("use_regex", True) else []
            case _:
                raise _UnsupportedError(f"its {step['type']} pre-tokenizer has settings that aren't supported")
    try:
        return [regex.compile(pattern) for pattern in patterns]
    except regex.error as error:
        raise _UnsupportedError(f"its pattern doesn't compile: {error}") from None


def _is_nfc(normalizer: Spec | None) -> bool:
    kinds = {step["type"] for step in _steps(normalizer, "normalizers")}
    if others := kinds - {"NFC"}:
        raise _UnsupportedError(f"it normalises with {', '.join(sorted(others))}")
    return bool(kinds)


def _prefix(post_processor: Spec | None) -> list[int]:
    ids = []
    for step in _steps(post_processor, "processors"):
        if step["type"] == "TemplateProcessing" and "Sequence" in step["single"][-1]:
            for item in step["single"][:-1]:
                ids += step["special_tokens"][item["SpecialToken"]["id"]]["ids"]
        elif step["type"] != "ByteLevel":
            raise _UnsupportedError(f"its {step['type']} post-processor adds tokens after the text")
    return ids


def _any_of(spellings: Iterable[str]) -> regex.Pattern[str]:
    longest_first = sorted(spellings, key=len, reverse=True)
    return regex.compile(f"({'|'.join(map(regex.escape, longest_first)) or '(?!)'})")


def _isolate(pattern: regex.Pattern[str], texts: Iterable[str]) -> Iterator[str]:
    """Each match, and each stretch between matches."""
    for text in texts:
        end = 0
        for match in pattern.finditer(text):
            if match.start() > end:
                yield text[end : match.start()]
            yield match[0]
            end = match.end()
        yield text[end:]
