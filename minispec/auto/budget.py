"""The account that keeps `auto` from ever being much slower than plain decoding.

All sums are in plain steps of the target. A round earns the tokens that it yields and pays for the
time that it took. When the account is overdrawn, decoding goes on plainly until it has recovered.
"""

import math

OVERDRAFT = 2.0  # room for a few unlucky rounds
TRICKLE = 0.015  # earned with each plain token: the share of time spent on trying again
STAKE = 0.085  # of a request's time so far, which may be spent before anything is won


class Budget:
    def __init__(self, prompt_cost: float, allowance: float) -> None:
        self._plain_cost = prompt_cost  # what plain decoding would have taken up to here
        self._allowance = allowance
        self._saved = 0.0

    def record(self, tokens: int, cost: float) -> None:
        self._plain_cost += tokens
        self._saved += tokens - cost
        self._allowance += TRICKLE * tokens

    def spendable(self) -> float:
        """What may be invested now, so that the request is no loser even if it ends with the next token."""
        return self._saved + STAKE * (self._plain_cost + 1)

    def rest(self) -> int:
        """The plain tokens that will pay off the overdraft, which are recorded here."""
        tokens = max(0, math.ceil(-(self._saved + self._allowance) / TRICKLE))
        self.record(tokens, tokens)
        return tokens
