"""How a request is doing against plain decoding. Time is counted in plain steps."""

MEMORY = 0.95  # the share of earlier rounds that the pace keeps with each new one
RISK = 0.025  # the share of plain decoding's time that may go on the draft's prefill, or on guesses that keep failing
HEAD_START = 2.0  # steps that may be lost before any have been saved
LONGEST_REST = 64  # tokens


class Pace:
    def __init__(self) -> None:
        self._tokens, self._steps = 6.0, 3.0  # a hopeful start: twice plain decoding's pace
        self._saved = HEAD_START
        self._backoff = 1
        self.rest = 0  # tokens to decode plainly, after which guessing is tried again

    def tokens_a_step(self) -> float:
        return max(1.0, self._tokens / self._steps)

    def record(self, tokens: int, steps: float) -> None:
        self._tokens = MEMORY * self._tokens + tokens
        self._steps = MEMORY * self._steps + steps
        self._saved += tokens - steps + RISK * (tokens + self.rest)
        if self._saved >= 0:
            self._backoff, self.rest = 1, 0
        elif tokens < steps:  # behind plain decoding, and still losing
            self.rest = self._backoff = min(2 * self._backoff, LONGEST_REST)
        else:
            self.rest = 0
