"""How likely a guess is to be accepted: a first estimate, corrected by what this request has shown."""

import math
from collections import defaultdict

import numpy as np

from minispec.sampling import Logits, Sampling, noise_for

# A small draft is right about as often as its own softmax says. A rounded copy errs only at its near-ties,
# so its scores are multiplied by this before their softmax is taken.
SHARPNESS = {"draft": 1.0, "self": 4.0}
USUALLY_RIGHT = {"draft": 0.7, "self": 0.94}  # how often a model's best token is the target's, before any evidence
PRIOR = 10.0  # a first estimate weighs as much as this many accepted guesses
MEMORY = 0.97  # the share of the evidence that outlasts a round


def with_noise(logits: Logits, sampling: Sampling, seed: int, position: int) -> Logits:
    """A model's logits plus the noise that the target will draw this position with: the best is its guess."""
    if sampling.temperature == 0:
        return logits
    if sampling.top_k is not None or sampling.top_p is not None:
        logits = np.where(np.isfinite(sampling.scores(logits)), logits, -np.inf)
    return (logits + min(sampling.temperature, 1e3) * noise_for(logits, seed, position)).astype(np.float32)


def estimates(model: str, scores: dict[int, float]) -> dict[int, float]:
    """From a model's best scores to the probability that each is the target's token, the likeliest first."""
    if len(scores) < 2:  # with no rival to compare it with
        return dict.fromkeys(scores, USUALLY_RIGHT[model])
    best = max(scores.values())
    weights = {token: math.exp(SHARPNESS[model] * (score - best)) for token, score in scores.items()}
    total = sum(weights.values())
    return {token: weights[token] / total for token in sorted(weights, key=lambda token: -weights[token])}


def copy_estimate(length: int) -> float:
    """That lookup is right after a match of this many tokens."""
    return min(length / (length + 3), 0.9)


class Acceptance:
    """For each kind of guess, how many were accepted against how many the first estimates promised."""

    def __init__(self) -> None:
        self._accepted: defaultdict[str, float] = defaultdict(float)
        self._promised: defaultdict[str, float] = defaultdict(float)

    def corrected(self, kind: str, estimate: float) -> float:
        return min(0.99, estimate * (self._accepted[kind] + PRIOR) / (self._promised[kind] + PRIOR))

    def record(self, kind: str, estimate: float, accepted: bool) -> None:
        self._accepted[kind] += accepted
        self._promised[kind] += estimate

    def fade(self) -> None:
        """Forget a little, so that a kind which was given up on is tried again in time."""
        for kind in self._promised:
            self._accepted[kind] *= MEMORY
            self._promised[kind] *= MEMORY
