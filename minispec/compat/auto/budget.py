"""The account that keeps `auto` from ever being much slower than plain decoding.

All sums are in plain steps of the target. A round earns the tokens that it yields and pays for the
time that it took. It may risk only what the account could lose if every guess failed.
"""

import math

STAKE = 0.085  # of a request's time so far, first token included: the most that it may be behind
OVERDRAFT = 1.2  # the most that decoding may be behind, besides the draft's reading of the prompt and one stall
SHARE = 0.5  # of what is left, the most that one round may risk: a miss must leave enough to try again
TRICKLE = 0.008  # added to the overdraft with each token, so that a draft gets another try


class Budget:
    def __init__(self, prompt_cost: float) -> None:
        self._plain_cost = prompt_cost  # what plain decoding would have taken up to here
        self._overdraft = OVERDRAFT
        self._saved = 0.0
        self._reading = 0.0  # allowed for in the round being planned
        self._worst_overrun = 0.0

    def record(self, tokens: int, cost: float) -> None:
        self._plain_cost += tokens
        self._saved += tokens - cost
        self._overdraft += self._reading + TRICKLE * tokens
        self._reading = 0.0

    def stake(self) -> float:
        """What may be lost now, should the request end with the next token."""
        return self._saved + STAKE * (self._plain_cost + 1)

    def risk(self) -> float:
        """What the next round may cost beyond a plain step."""
        return min(self.stake(), self._reading + SHARE * self._left())

    def invest(self, cost: float) -> None:
        """Allow for the draft's first reading of the prompt, which later rounds are to win back."""
        self._reading = cost

    def excuse(self, overrun: float) -> None:
        """Allow for the worst round's cost beyond its plan, or one early stall would end the guessing for good."""
        self._worst_overrun = max(overrun, self._worst_overrun)

    def rest(self) -> int:
        """The plain tokens, recorded here, that will pay off a debt. Not even planning is free."""
        tokens = max(0, math.ceil(-self._left() / TRICKLE), math.ceil(-self.stake() / STAKE))
        self.record(tokens, tokens)
        return tokens

    def _left(self) -> float:
        return self._saved + self._overdraft + self._worst_overrun
