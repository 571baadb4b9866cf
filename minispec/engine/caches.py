"""The KV caches that a request works in, and the few sets of them that an engine keeps between requests."""

from functools import cached_property

from minispec.engine.pair import Pair
from minispec.head.draft import HeadDraft
from minispec.head.model import Head
from minispec.model.cache import Reader, shared_prefix
from minispec.model.self_draft import SelfDraft
from minispec.model.transformer import Transformer

MOST_KEPT = 4
MOST_CONTEXTS = 2  # together they hold no more tokens than this many full contexts
REWRITTEN = 8  # a chat template may change a prompt's last few tokens once the answer has joined the conversation


class Caches:
    """The target's cache and its drafts', for one request at a time. The next reuses what it shares with them."""

    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self.target = Reader(pair.target)
        self.drafts: dict[int, Reader | HeadDraft] = {}  # by the model's id
        self.prompt_length = 0  # of the request that it served last
        self.size = 0  # the most tokens that it has held, as a cache never shrinks
        self.rehearsed: object = None  # on a GPU, the settings whose kernels were last warmed

    def draft(self, model: Transformer) -> Reader | HeadDraft:
        if id(model) not in self.drafts:
            self.drafts[id(model)] = HeadDraft(model, self.target) if isinstance(model, Head) else Reader(model)
        return self.drafts[id(model)]

    @cached_property
    def self_draft(self) -> SelfDraft:
        """The target's rounded copy, which works in the target's cache."""
        return SelfDraft(self.target, self._pair.self_draft)

    def shared(self, prompt: list[int]) -> int:
        return shared_prefix(self.target.tokens, prompt)

    def is_continued_by(self, prompt: list[int]) -> bool:
        """Whether this is the same prompt again, or a later turn of the same conversation."""
        return self.shared(prompt) >= max(self.prompt_length - REWRITTEN, self.prompt_length * 0.75)


class Pool:
    """Not safe for threads by itself: the engine holds a lock around every call."""

    def __init__(self, pair: Pair, most_kept: int) -> None:
        self._pair, self._most_kept = pair, most_kept
        self.idle: list[Caches] = []  # the least recently used comes first

    def take(self, prompt: list[int]) -> Caches:
        """Caches that hold as much of the prompt as any do. Nothing else uses them until they are put back."""
        best = max(reversed(self.idle), key=lambda caches: caches.shared(prompt), default=None) or Caches(self._pair)
        if best.is_continued_by(prompt):
            taken = best
        else:
            # Another conversation, which may share a system message with that one. Leave that one its cache.
            taken = self.idle[0] if len(self.idle) == self._most_kept else Caches(self._pair)
        self.idle = [caches for caches in self.idle if caches is not taken]
        if best.shared(prompt) > taken.shared(prompt):
            taken.target.copy_from(best.target, best.shared(prompt))
        taken.prompt_length, taken.target.runner.new_prompt = len(prompt), True
        return taken

    def put_back(self, caches: Caches) -> None:
        caches.size = max(caches.size, len(caches.target.tokens))
        self.idle.append(caches)
        most_tokens = MOST_CONTEXTS * caches.target.context
        while len(self.idle) > self._most_kept or sum(idle.size for idle in self.idle) > most_tokens:
            del self.idle[0]
