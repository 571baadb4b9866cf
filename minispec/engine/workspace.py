"""The KV caches that a request works in, and the loop that its options choose."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property

from minispec.auto.costs import Costs, calibrate
from minispec.auto.loop import coupled
from minispec.auto.planner import Planner, Request
from minispec.decode import Round, plain, speculative
from minispec.draft import Drafter, Model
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
from minispec.model.cache import Reader, shared_prefix
from minispec.model.transformer import Transformer
from minispec.sampling import Chance, Sampling
from minispec.text.prompt import Prompt
from minispec.verify import Verifier

RESERVED_TOKENS = 256


def calibration_of(pair: Pair) -> Callable[[], Costs]:
    """It measures when first called, and so can be shared by all of a pair's workspaces."""
    return cache(lambda: calibrate(pair.target, pair.int8_draft if _has_draft(pair) else None, pair.tokenizer))


def _has_draft(pair: Pair) -> bool:
    """One that reads and scores the target's ids."""
    return pair.draft_name is not None and pair.same_tokenizer


def sampling_of(options: Options) -> Sampling:
    return Sampling(options.temperature, options.top_k, options.top_p)


class Workspace:
    """The caches that one generation at a time works in. The next reuses what it shares with them.

    The draft is `pair.int8_draft`, unless `draft` gives another: `pair.draft` for the one as stored, any other
    transformer, or any `Model`. `auto` needs a transformer or a `Reader`.
    """

    def __init__(
        self, pair: Pair, calibration: Callable[[], Costs] | None = None, *, draft: Transformer | Model | None = None
    ) -> None:
        self.pair = pair
        self.target = Reader(pair.target)
        self._calibration = calibration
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
    def costs(self) -> Costs:
        if self._calibration is not None:
            return self._calibration()
        draft = self._draft_for_auto()
        return calibrate(self.pair.target, draft.model if draft else None, self.pair.tokenizer)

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
        sampling, method = sampling_of(options), drafter_of(options)
        # Growing the cache midway would copy it, and make a tuned backend record its passes anew.
        self.target.reserve(min(end, len(prompt) + RESERVED_TOKENS))
        if method == PLAIN:
            return plain(self.target, prompt, sampling, seed)
        if method == AUTO:
            return self._auto(prompt, sampling, seed, end)
        drafter: Drafter
        if method == FIXED_K and not self.pair.same_tokenizer and self._chosen_draft is None:
            drafter = self.pair.translated_drafter(self.translated_draft, prompt, written, options)
        else:
            drafter = self._drafter(method, sampling)
        rule = _rule(options.verifier or TOKEN_RULE)
        has_own_code = isinstance(drafter, CheckedDrafter) or isinstance(rule, CheckedRule)
        chance = CheckedChance(seed) if has_own_code else Chance(seed)
        return speculative(self.target, drafter, prompt, sampling, chance, k_of(options), rule)

    def _auto(self, prompt: list[int], sampling: Sampling, seed: int, end: int) -> Iterator[Round]:
        unread = len(prompt) - shared_prefix(self.target.tokens, prompt)
        planner = Planner(self.costs, self._draft_for_auto(), Request(sampling, seed, self.pair.config.eos, unread))
        return coupled(self.target, planner, prompt, sampling, seed, end)

    def _draft_for_auto(self) -> Reader | None:
        has_draft = _has_draft(self.pair) or self._chosen_draft is not None
        return self.draft if has_draft and isinstance(self.draft, Reader) else None

    def _drafter(self, spec: Spec, sampling: Sampling) -> Drafter:
        offered: dict[str, Callable[[], object]] = {
            "draft": lambda: self.draft,
            "target": lambda: Reader(self.pair.target),  # the same weights, with a cache of its own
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
