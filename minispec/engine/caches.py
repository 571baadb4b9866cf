"""The few workspaces that an engine keeps between requests, and which of them a prompt gets."""

from collections.abc import Callable
from dataclasses import dataclass

from minispec.engine.workspace import Workspace
from minispec.model.cache import shared_prefix

MOST_KEPT = 4
MOST_CONTEXTS = 2  # together they hold no more tokens than this many full contexts
REWRITTEN = 8  # a chat template may change a prompt's last few tokens once the answer has joined the conversation


@dataclass
class Cached:
    workspace: Workspace
    prompt_length: int = 0  # of the request that it served last
    size: int = 0  # the most tokens that it has held, as a cache never shrinks

    def shared(self, prompt: list[int]) -> int:
        return shared_prefix(self.workspace.target.tokens, prompt)

    def is_continued_by(self, prompt: list[int]) -> bool:
        """Whether this is the same prompt again, or a later turn of the same conversation."""
        return self.shared(prompt) >= max(self.prompt_length - REWRITTEN, self.prompt_length * 0.75)


class Caches:
    """Not safe for threads by itself: the engine holds a lock around every call."""

    def __init__(self, new_workspace: Callable[[], Workspace]) -> None:
        self._new_workspace = new_workspace
        self.idle = [Cached(new_workspace())]  # the least recently used comes first

    def take(self, prompt: list[int]) -> Cached:
        """A workspace that holds as much of the prompt as any does. Nothing else uses it until it is put back."""
        best = max(reversed(self.idle), key=lambda cached: cached.shared(prompt), default=None)
        if best is None:
            return Cached(self._new_workspace(), len(prompt))
        if best.is_continued_by(prompt):
            taken = best
        else:
            # Another conversation, which may share a system message with that one. Leave that one its cache.
            taken = self.idle[0] if len(self.idle) == MOST_KEPT else Cached(self._new_workspace())
        self.idle = [cached for cached in self.idle if cached is not taken]
        if best.shared(prompt) > taken.shared(prompt):
            taken.workspace.target.copy_from(best.workspace.target, best.shared(prompt))
        taken.prompt_length = len(prompt)
        return taken

    def put_back(self, cached: Cached) -> None:
        target = cached.workspace.target
        cached.size = max(cached.size, len(target.tokens))
        self.idle.append(cached)
        while len(self.idle) > MOST_KEPT or sum(idle.size for idle in self.idle) > MOST_CONTEXTS * target.context:
            del self.idle[0]
