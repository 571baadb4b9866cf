"""A target and its draft: found, checked against each other, and loaded when first needed."""

from collections.abc import Callable
from functools import cached_property
from operator import ne
from os import PathLike, fspath
from pathlib import Path

import numpy as np

from minispec.common.errors import MinispecError
from minispec.engine.options import BACKENDS, PAIRS, Options, check_choice, check_count
from minispec.model.cache import Reader
from minispec.model.checkpoint import Checkpoint
from minispec.model.hub import locate
from minispec.model.transformer import Transformer
from minispec.model.weights import build
from minispec.ops.choose import choose
from minispec.text.chat import ChatTemplate
from minispec.text.prompt import Prompt, encode_prompt
from minispec.text.tokenizer import Tokenizer

Name = str | PathLike[str]
MOST_THREADS = 1024


def names(pair: str, target: Name | None = None, draft: Name | None = None) -> tuple[str, str | None]:
    """The target and the draft that `--pair`, `--target` and `--draft` add up to."""
    check_choice("pair", pair, PAIRS)
    if target is not None:
        return fspath(target), None if draft is None else fspath(draft)
    if pair == "tiny":
        package = Path(__file__).parents[1]  # a wheel holds weights/ inside the package, a checkout beside it
        weights = package / "weights" if (package / "weights").is_dir() else package.parent / "weights"
        target, usual_draft = str(weights / "tiny-target"), str(weights / "tiny-draft")
    else:
        size = "1.7B" if pair == "default" else "360M"
        target, usual_draft = f"HuggingFaceTB/SmolLM2-{size}-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
    return target, usual_draft if draft is None else fspath(draft)


class Pair:
    """Making one reads no weights, so that a mistake in the call is found before a long wait."""

    def __init__(
        self,
        target: str,
        draft: str | None,
        backend: str = "auto",
        threads: int | None = None,
        notify: Callable[[str], None] = lambda line: None,
    ) -> None:
        check_choice("backend", backend, BACKENDS)
        check_count("threads", threads, optional=True)
        if threads is not None and threads > MOST_THREADS:
            raise MinispecError(f"threads (--threads) must be at most {MOST_THREADS}, not {threads}")
        self._notify, self._notes = notify, list[str]()  # held back, so that a mistake gets its one line alone
        self.ops = choose(backend, threads, self._notes.append)
        self.target_name, self.draft_name = target, draft
        folder = locate(target, notify)
        self.target_checkpoint = Checkpoint(folder)
        self.config = self.target_checkpoint.config
        self.tokenizer = Tokenizer(folder)
        self.chat = ChatTemplate(folder, self.tokenizer)
        self.vocabulary = len(self.tokenizer.pieces)
        self._check_vocabulary(target, self.target_checkpoint)
        self.draft_checkpoint = None if draft is None else self._open_draft(draft, locate(draft, notify), folder)

    def encode(self, prompt: Prompt, options: Options) -> list[int]:
        return encode_prompt(prompt, options, self.tokenizer, self.chat, self.config.context)

    @cached_property
    def target(self) -> Transformer:
        model = self._load(self.target_name, self.target_checkpoint)
        for line in self._notes:
            self._notify(line)
        return model

    @cached_property
    def draft(self) -> Transformer:
        """The draft as it is stored."""
        return self._load(*self.require_draft())

    @cached_property
    def int8_draft(self) -> Transformer:
        """The draft that decoding uses, rounded where the backend gains from it."""
        if self.draft_name == self.target_name:
            return self.target  # so that q is p exactly, as someone who tries this expects
        return self._load(*self.require_draft(), int8=True) if self.ops.tuned else self.draft

    def require_draft(self) -> tuple[str, Checkpoint]:
        if self.draft_name is None or self.draft_checkpoint is None:
            raise MinispecError("there is no draft model: give --draft with --target, or use --drafter lookup")
        return self.draft_name, self.draft_checkpoint

    def _open_draft(self, name: str, folder: Path, target_folder: Path) -> Checkpoint:
        checkpoint = Checkpoint(folder)
        ours, theirs = (path / "tokenizer.json" for path in (target_folder, folder))
        same_file = theirs.is_file() and theirs.read_bytes() == ours.read_bytes()
        # One may have added tokens after the other's last; the ids that both have must agree.
        if not same_file and any(map(ne, self.tokenizer.pieces, Tokenizer(folder).pieces)):
            raise MinispecError(
                f"the draft {name} has another tokenizer than the target {self.target_name}; "
                "choose a draft from the target's family"
            )
        self._check_vocabulary(name, checkpoint)
        return checkpoint

    def _check_vocabulary(self, name: str, checkpoint: Checkpoint) -> None:
        if (rows := checkpoint.config.vocabulary) < self.vocabulary:
            raise MinispecError(f"{name} has a vocabulary of {rows} tokens, but the tokenizer has {self.vocabulary}")

    def _load(self, name: str, checkpoint: Checkpoint, int8: bool = False) -> Transformer:
        needed = checkpoint.parameters if int8 else checkpoint.bytes if self.ops.tuned else 4 * checkpoint.parameters
        too_large = f"{name} doesn't fit in memory: it needs {needed / 1e9:.1f} GB on the {self.ops.name} backend"
        remedy = "choose a smaller model" + ("" if self.ops.xp is np else ", or --backend cpu")
        if needed > (free := self.ops.free_bytes()):
            raise MinispecError(f"{too_large}, and {free / 1e9:.1f} GB is free; {remedy}")
        try:
            model = build(checkpoint.config, checkpoint.tensor, self.ops, self.vocabulary, int8)
            logits = Reader(model).score([0])  # this compiles the kernels, outside any timing
        except MemoryError:
            raise MinispecError(f"{too_large}; {remedy}") from None
        if not bool(np.isfinite(logits).all()):
            raise MinispecError(f"{name} is damaged: its weights give NaN or infinite logits")
        return model
