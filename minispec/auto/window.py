"""The draft's view of a long text: its opening and its end.

Reading a long prompt can cost the draft more than it will ever save. It may be told anything
without harm to the output, so it skips the middle, and reads more once that has been earned.
"""

from typing import Protocol

from minispec.draft import Model
from minispec.model.cache import shared_prefix

SMALLEST = 64  # tokens; with fewer, the draft guesses too poorly
LARGEST = 1024  # with more, attention slows each of its steps
OPENING = 0.25  # the share for the start of the text, where instructions tend to be


class Draft(Model, Protocol):
    tokens: list[int]  # those in its cache


class Window:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._skipped: tuple[int, int] | None = None  # None until the draft has been afforded a view

    @property
    def opened(self) -> bool:
        return self._skipped is not None

    def view(self, text: list[int], affordable: int) -> list[int] | None:
        """What the draft should read, if it can with at most `affordable` tokens of new reading."""
        if len(text) >= self.draft.context:
            return None
        size = min(affordable, LARGEST)
        if len(text) - shared_prefix(self.draft.tokens, text) <= size and self._skipped is None:
            self._skipped = (0, 0)
        elif self._skipped is None and size < SMALLEST:
            return None
        elif self._skipped is None or self._outgrown(text, self._skipped, size):
            opening = int(size * OPENING)
            self._skipped = (0, 0) if size >= len(text) else (opening, len(text) - (size - opening))
        return text[: self._skipped[0]] + text[self._skipped[1] :]

    def _outgrown(self, text: list[int], skipped: tuple[int, int], size: int) -> bool:
        """Whether a fresh view would be twice as wide, or cheaper than catching up after a long rest."""
        seen = len(text) - (skipped[1] - skipped[0])
        behind = seen - len(self.draft.tokens)
        return size >= SMALLEST and (min(size, len(text)) >= 2 * seen or behind > size)
