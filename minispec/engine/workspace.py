"""The KV caches that a request works in, and the loop that its options choose."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from minispec.auto.loop import coupled
from minispec.auto.planner import Planner, Request
from minispec.auto.timings import Timings
from minispec.auto.window import LARGEST, Window
from minispec.decode import Round, plain, speculative
from minispec.draft import Drafter, Model
from minispec.engine.auto_setup import Translated, WholeText, capture_passes, worth_loading
from minispec.engine.checked import CheckedChance, CheckedDrafter, CheckedRule
from minispec.engine.methods import (
    AUTO,
    FIXED_K,
    PLAIN,
    RULES,
    TOKEN_RULE,
    Spec,
    built_in,
    find_rule,
    make_drafter,
    name_of,
)
from minispec.engine.options import Options, drafter_of, k_of
from minispec.engine.pair import Pair
from minispec.model.cache import Reader
from minispec.model.self_draft import SelfDraft
from minispec.model.transformer import Transformer
from minispec.sampling import Chance, Sampling
from minispec.text.prompt import Prompt
from minispec.verify import Verifier

RESERVED_TOKENS = 256


def sampling_of(options: Options) -> Sampling:
    return Sampling(options.temperature, options.top_k, options.top_p)


class Workspace:
    """The caches that one generation at a time works in. The next reuses what it shares with them.

    The draft is `pair.int8_draft`, unless `draft` gives another: `pair.draft` for the one as stored, any other
    transformer, or any `Model`. `auto` needs a transformer or a `Reader`.
    """

    def __init__(self, pair: Pair, *, draft: Transformer | Model | None = None) -> None:
        self.pair = pair
        self.target = Reader(pair.target)
        self._chosen_draft = Reader(draft) if isinstance(draft, Transformer) else draft

    def with_draft(self, draft: Transformer | Model) -> "Workspace":
        """A workspace with another draft. It shares this one's cache of the target, so use one at a time."""
        other = Workspace(self.pair, draft=draft)
        other.target = self.target
        return other

    @cached_property
    def draft(self) -> Model:
        return Reader(self.pair.int8_draft) if self._chosen_draft is None else self._chosen_draft

    @cached_property
    def translated_draft(self) -> Reader:
        """In place of `draft`, if the pair's has another tokenizer."""
        return Reader(self.pair.translated_draft)

    @cached_property
    def self_draft(self) -> SelfDraft:
        """The target's rounded copy, which works in the target's cache."""
        return SelfDraft(self.target, self.pair.self_draft)

    @cached_property
    def timings(self) -> Timings:
        """What `auto` has learnt of its costs. A chosen draft's are its own, and its size is unknown."""
        shared = self.pair.timings
        return shared if self._chosen_draft is None else Timings(shared.sizes | {"draft": 0.1})

    def clear(self) -> None:
        """Forget every text, as a timed run must."""
        for reader in vars(self).values():
            if isinstance(reader, Reader):
                reader.roll_back(0)

    def loop(
        self, prompt: list[int], options: Options, seed: int, end: int, written: Prompt | None = None
    ) -> Iterator[Round]:
        """Load whatever the options need, and give their loop, not yet started.

        `written` is the prompt before it was encoded, which a draft with another tokenizer encodes for itself.
        """
        # Growing the cache midway would copy it, and make a tuned backend record its passes anew.
        self.target.reserve(min(end, len(prompt) + RESERVED_TOKENS))
        rounds = self._chosen_loop(prompt, options, seed, end, written)
        self.target.new_prompt = True  # only now, as setting up may have run passes of its own
        return rounds

    def _chosen_loop(
        self, prompt: list[int], options: Options, seed: int, end: int, written: Prompt | None
    ) -> Iterator[Round]:
        sampling, method = sampling_of(options), drafter_of(options)
        if method == PLAIN:
            return plain(self.target, prompt, sampling, seed)
        if method == AUTO:
            return self._auto(prompt, options, seed, end, written)
        drafter: Drafter
        if method == FIXED_K and not self.pair.same_tokenizer and self._chosen_draft is None:
            drafter = self.pair.translated_drafter(self.translated_draft, prompt, written, options)
        else:
            drafter = self._drafter(method, sampling)
        rule = _rule(options.verifier or TOKEN_RULE)
        has_own_code = isinstance(drafter, CheckedDrafter) or isinstance(rule, CheckedRule)
        chance = CheckedChance(seed) if has_own_code else Chance(seed)
        return speculative(self.target, drafter, prompt, sampling, chance, k_of(options), rule)

    def _auto(
        self, prompt: list[int], options: Options, seed: int, end: int, written: Prompt | None
    ) -> Iterator[Round]:
        pair, tokens = self.pair, end - len(prompt)
        window = self._window(prompt, options, written) if worth_loading("draft", self.timings, tokens) else None
        has_self_draft = worth_loading("self", self.timings, tokens, window is not None) and pair.self_draft_fits
        self_draft = self.self_draft if has_self_draft else None
        draft = window.draft if window and isinstance(window.draft, Reader) else None
        if draft is not None:
            draft.reserve(min(len(prompt), LARGEST) + min(tokens, RESERVED_TOKENS))
        if pair.ops.tuned and pair.ops.xp is not np:
            capture_passes(self.target, draft, self_draft)
        request = Request(sampling_of(options), seed, pair.config.eos, ops=pair.ops)
        planner = Planner(self.timings, window, request, self_draft)
        return coupled(self.target, planner, prompt, request.sampling, seed, end)

    def _window(self, prompt: list[int], options: Options, written: Prompt | None) -> Window | None:
        if self._chosen_draft is None and not self.pair.same_tokenizer:
            drafter = self.pair.translated_drafter(self.translated_draft, prompt, written, options)
            return WholeText(Translated(drafter, self.target))
        return Window(self.draft) if isinstance(self.draft, Reader) else None

    def _drafter(self, spec: Spec, sampling: Sampling) -> Drafter:
        offered: dict[str, Callable[[], object]] = {
            "draft": lambda: self.draft,
            "target": lambda: Reader(self.pair.target),  # the same weights, with a cache of its own
            "self_draft": lambda: self.self_draft,
            "sampling": lambda: sampling,
            "vocabulary": lambda: self.pair.vocabulary,
            "xp": lambda: self.pair.ops.xp,
        }
        drafter = make_drafter(spec, offered)
        if built_in(spec):
            return drafter
        return CheckedDrafter(name_of(spec), drafter, self.pair.vocabulary, self.pair.ops.xp)


def _rule(spec: Spec) -> Verifier:
    rule = find_rule(spec)
    return rule if isinstance(spec, str) and spec in RULES else CheckedRule(name_of(spec), rule)
