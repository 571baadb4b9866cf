"""One model's files, opened and checked against each other: its tensors, its tokenizer and its chat template."""

from dataclasses import replace
from pathlib import Path

from minispec.common.errors import MinispecError, Notify
from minispec.common.files import about_model
from minispec.model.checkpoint import Checkpoint
from minispec.text.chat import ChatTemplate
from minispec.text.prompt import Prompt, Wording, encode_prompt
from minispec.text.tokenizer import Tokenizer

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


class ModelFiles:
    """Opening them reads no weights. Every error and note begins with the name that the user gave."""

    def __init__(self, name: str, folder: Path, notify: Notify, like: "ModelFiles | None" = None) -> None:
        """A draft is `like` its target: if its tokenizer's files are the same, or absent, they aren't read again."""
        self.name, self.folder = name, folder

        def note(line: str) -> None:
            notify(f"{name}: {line}")

        with about_model(name, folder):
            self.checkpoint = Checkpoint(folder, note)
            self.tokenizer: Tokenizer = (
                like.tokenizer if like and self._borrows(like, note) else Tokenizer(folder, note)
            )
            self.chat = ChatTemplate(folder, self.tokenizer, name)
            self.vocabulary = self._vocabulary(note if like is None else lambda line: None)
        # Fine-tuning often changes the token that ends a turn in the tokenizer's files alone.
        if self.tokenizer.eos is not None:
            config = self.checkpoint.config
            self.checkpoint.config = replace(config, eos=config.eos | {self.tokenizer.eos})
        self.config = self.checkpoint.config

    def encode(self, prompt: Prompt, options: Wording) -> list[int]:
        ids = encode_prompt(prompt, options, self.tokenizer, self.chat, self.config.context)
        if (highest := max(ids)) >= self.vocabulary:
            spelling = self.tokenizer.decode([highest])
            raise MinispecError(f"{self.name}: the prompt needs the token {spelling!r}, which its embedding lacks")
        return ids

    def _borrows(self, other: "ModelFiles", note: Notify) -> bool:
        ours = _tokenizer_files(self.folder)
        if not ours and self.checkpoint.config.vocabulary == other.config.vocabulary:
            note("it has no tokenizer, and is taken to have the target's")  # as a trainer's checkpoints often haven't
            return True
        return ours == _tokenizer_files(other.folder)

    def _vocabulary(self, note: Notify) -> int:
        """How many ids have both a meaning and a row of the embedding. Further rows are padding."""
        rows, tokens = self.checkpoint.config.vocabulary, len(self.tokenizer.pieces)
        if not self.tokenizer.added_ids.issuperset(range(rows, tokens)):
            raise MinispecError(f"it has a vocabulary of {rows} tokens, but the tokenizer has {tokens}")
        if rows < tokens:
            spelling = self.tokenizer.decode([rows])
            note(f"its embedding has no rows for the added tokens from {spelling!r} on, so a prompt can't use them")
        return min(rows, tokens)


def _tokenizer_files(folder: Path) -> dict[str, bytes]:
    try:
        return {name: (folder / name).read_bytes() for name in TOKENIZER_FILES if (folder / name).exists()}
    except OSError as error:
        raise MinispecError(f"can't read {error.filename}: {error.strerror}") from None
