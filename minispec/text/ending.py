"""Tokens back to text, one at a time, and where that text ends.

Every loop's tokens pass through here singly, so an ending inside an accepted run falls exactly
where plain decoding's would.
"""

import codecs
from collections.abc import Sequence, Set
from typing import Literal

FinishReason = Literal["eos", "stop", "length"]


class Ending:
    def __init__(
        self, pieces: Sequence[bytes], eos: Set[int], stops: Sequence[str], limit: int, drop_space: bool = False
    ) -> None:
        """`drop_space` is for a new text from a tokenizer that puts a space before each text."""
        self._pieces, self._eos, self._stops, self._left = pieces, eos, stops, limit
        self._unwanted = b" " if drop_space else b""
        # It waits for the rest of a character. Half of one at the very end is never shown.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        self.reason: FinishReason | None = None

    def push(self, token: int) -> str:
        """The text that this token makes safe to show. Sets `reason` if it is the last."""
        self._left -= 1
        if token in self._eos:
            self.reason = "eos"
            return self._held
        piece, self._unwanted = self._pieces[token].removeprefix(self._unwanted), b""
        text = self._held + self._decoder.decode(piece)
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.reason = "stop"
            return text[: min(found)]
        if self._left == 0:
            self.reason = "length"
            return text
        # Hold back an ending that may yet grow into a stop string.
        held_from = (i for i in range(len(text)) for stop in self._stops if stop.startswith(text[i:]))
        safe = next(held_from, len(text))
        self._held = text[safe:]
        return text[:safe]
