"""The draft's view of a long text: its opening and its end.

Reading a long prompt can cost the draft more than it will ever save. It may be told anything
without harm to the output, so it skips the middle, and reads more once that has been earned.
"""

from minispec.model.cache import Reader, shared_prefix

SMALLEST = 64  # tokens; with fewer, the draft guesses too poorly
LARGEST = 1024  # with more, attention slows each of its steps
OPENING = 0.25  # the share for the start of the text, where instructions tend to be


class Window:
    def __init__(self, draft: Reader, whole_text: bool = False) -> None:
        """A head needs the `whole_text`, as does a draft with another tokenizer."""
        self.draft, self._whole_text = draft, whole_text
        self.skipped = (0, 0)  # where the part that is left out starts and ends

    def view(self, text: list[int], affordable: int) -> list[int]:
        """What the draft should read, with about `affordable` tokens of new reading at most."""
        size = min(max(affordable, SMALLEST), LARGEST)
        view = text[: self.skipped[0]] + text[self.skipped[1] :]
        unread = len(view) - shared_prefix(self.draft.tokens, view)
        if self._whole_text or (unread <= size and 2 * len(view) > min(size, len(text))):
            return view  # a fresh one would be no cheaper to read, and not twice as wide
        opening = int(size * OPENING)
        self.skipped = (0, 0) if size >= len(text) else (opening, len(text) - (size - opening))
        return text[: self.skipped[0]] + text[self.skipped[1] :]
