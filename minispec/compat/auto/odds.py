"""How likely a guess is to be accepted: a first estimate, corrected by what this request has shown."""

from collections import defaultdict

import numpy as np

from minispec.sampling import Logits, Sampling, gumbel

OFFERS = 4  # the draft's best token and its runners-up
SHARPNESS = 1.1  # the target takes the draft's favourite more often than the draft's own softmax says
REACH = 8.0  # a token this many logits under the best has no chance worth counting
COPY_RATES = (0.0, 0.2, 0.38, 0.5, 0.6, 0.66, 0.72, 0.76, 0.8, 0.83, 0.85, 0.87, 0.9)  # by match length
COPY_BONUS = 1.0  # added to a copied token's score in the draft's ranking, times its copy rate
PRIOR = 4.0  # a first estimate counts as this many accepted guesses
MEMORY = 0.98  # of the evidence of a kind, kept with each new piece


def copy_rate(length: int) -> float:
    return COPY_RATES[min(length, len(COPY_RATES) - 1)]


def race(logits: Logits, sampling: Sampling, seed: int, position: int) -> Logits:
    """The draft's scores in the race that the target will run with the same noise, in units of logits."""
    if sampling.temperature == 0:
        return logits
    noise = np.asarray(gumbel(seed, position, len(logits)), like=logits)
    if sampling.top_k is not None or sampling.top_p is not None:
        logits = np.where(np.isfinite(sampling.scores(logits)), logits, logits - 2 - 8 * sampling.temperature)
    return (logits + min(sampling.temperature, 1e3) * noise).astype(np.float32)


def offers(scores: Logits, copied: int | None, match: int) -> dict[int, float]:
    """The likeliest tokens, best first, each with a first estimate. `copied` is lookup's guess."""
    if copied is not None:
        scores[copied] += COPY_BONUS * copy_rate(match)
    top = scores.max()
    near = np.flatnonzero(scores >= top - REACH)  # seldom more than a few hundred of the vocabulary
    weights = np.exp(SHARPNESS * (scores[near] - top))
    best = np.argpartition(weights, -OFFERS)[-OFFERS:] if len(near) > OFFERS else slice(None)
    ranked = sorted(zip((weights[best] / weights.sum()).tolist(), near[best].tolist(), strict=True), reverse=True)
    return {token: estimate for estimate, token in ranked}


class Odds:
    """For each kind of guess, how many were accepted against how many the first estimates promised."""

    def __init__(self) -> None:
        self._tally: defaultdict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))

    def corrected(self, kind: str, estimate: float) -> float:
        accepted, promised = self._tally[kind]
        return min(0.98, estimate * (accepted + PRIOR) / (promised + PRIOR))

    def record(self, kind: str, estimate: float, accepted: bool) -> None:
        before, promised = self._tally[kind]
        self._tally[kind] = (MEMORY * before + accepted, MEMORY * promised + estimate)

    def fade(self) -> None:
        """Forget a little, so that a kind which was given up on is tried again in time."""
        for kind, (accepted, promised) in self._tally.items():
            self._tally[kind] = (MEMORY * accepted, MEMORY * promised)
