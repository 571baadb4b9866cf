"""The draft's view of a long text: its opening and its end.

Reading a long prompt can cost the draft more than it will ever save. It may be told anything
without harm to the output, so it skips the middle, and reads more once that has been earned.
"""

from minispec.model.cache import Reader, shared_prefix

SMALLEST = 64  # tokens; with fewer, the draft guesses too poorly
LARGEST = 1024  # with more, attention slows each of its steps
READING = 0.06  # plain steps that the draft may spend on reading, for each token that has been written
OPENING = 0.25  # the share for the start of the text, where instructions tend to be


class Window:
    def __init__(self, draft: Reader, whole_text: bool = False) -> None:
        """A head needs the `whole_text`, as does a draft with another tokenizer."""
        self.draft, self._whole_text = draft, whole_text
        self.skipped = (0, 0)  # where the part that is left out starts and ends

    def view(self, text: list[int], tokens_a_step: float, written: float) -> list[int] | None:
        """What the draft should read, if it reads `tokens_a_step` in the time of a plain step.

        An answer may end long before its limit, so what has been written says how much reading is likely to be repaid.
        """
        steps, view = READING * written, text[: self.skipped[0]] + text[self.skipped[1] :]
        unread = len(view) - shared_prefix(self.draft.tokens, view)
        if unread > SMALLEST > (1 + steps) * tokens_a_step:
            return None  # even the smallest view is dear here, and a long prompt often has a short answer
        size = min(max(int(steps * tokens_a_step), SMALLEST), LARGEST)
        if self._whole_text or (unread <= size and 2 * len(view) > min(size, len(text))):
            return view  # a fresh one would be no cheaper to read, and not twice as wide
        opening = int(size * OPENING)
        self.skipped = (0, 0) if size >= len(text) else (opening, len(text) - (size - opening))
        return text[: self.skipped[0]] + text[self.skipped[1] :]
