"""What the losslessness tests share.

Each empirical check is one call of `fits`, which refuses a right distribution with probability under 1e-9. There
are fewer than 1,000 calls in all, so a correct change raises a false alarm less than once in a million runs.
"""

import numpy as np
from hypothesis import strategies as st

from minispec.audit.empirical import fits, frequencies
from minispec.audit.exact import exact_distribution, largest_error, target_distribution
from minispec.audit.scripted import Table
from minispec.sampling import Chance, Sampling

EXACTLY = 1e-12
AS_IS = Sampling(temperature=1.0)
SAMPLINGS = [
    AS_IS,
    Sampling(0.0),
    Sampling(0.5),
    Sampling(1.0, top_k=2),
    Sampling(1.0, top_p=0.7),
    Sampling(1.7, top_k=2, top_p=0.6),
]


@st.composite
def p_and_q(draw, vocabulary):
    mass = st.floats(0.01, 1) | st.sampled_from([0.0, 1e-300, 1e-17, 1e-9, 1e-3])
    weights = st.lists(mass, min_size=vocabulary, max_size=vocabulary).filter(any).map(np.array)
    p, q = draw(weights), draw(weights)
    relation = draw(st.sampled_from(["free", "free", "free", "equal", "disjoint", "one-hot q", "one-hot p"]))
    chosen = np.arange(vocabulary) == draw(st.integers(0, vocabulary - 1))
    if relation == "equal":
        q = p
    elif relation == "disjoint":
        p, q = (p + 0.01) * ~chosen, chosen
    elif relation == "one-hot q":
        q = chosen
    elif relation == "one-hot p":
        p = chosen
    return p / p.sum(), q / q.sum()


@st.composite
def rounds(draw):
    """The p [K + 1, vocabulary] and q [K, vocabulary] of one round."""
    vocabulary, k = draw(st.integers(2, 4)), draw(st.integers(1, 3))
    p, q = np.array([draw(p_and_q(vocabulary)) for _ in range(k + 1)]).swapaxes(0, 1)
    return p, q[:-1]


def verified(verifier, p, q, chance):
    return verifier(p, q, [chance.pick(row) for row in q], chance)


def one_round(verifier, p, q):
    """A run that gives K + 1 tokens, the target's own after those of the round; and their distribution."""

    def run(chance):
        tokens = verified(verifier, p, q, chance)
        return (*tokens, *(chance.pick(row) for row in p[len(tokens) :]))

    return run, target_distribution(Table(lambda text: p[len(text) - 1], p.shape[1]), [0], AS_IS, len(p))


def mean_accepted(verifier, p, q):
    found = exact_distribution(lambda chance: len(verified(verifier, p, q, chance)) - 1)
    return sum(accepted * probability for accepted, probability in found.items())


def exact_error(run, wanted):
    return largest_error(exact_distribution(run), wanted)


def samples_fit(run, wanted, samples):
    chance = Chance(0)
    return fits(frequencies(lambda _: run(chance), samples), wanted, samples)


class Fixed(Chance):
    """A real chance whose generator gives the same u every time."""

    def __init__(self, u):
        super().__init__(0)
        self._rng = self
        self.random = lambda: u


LARGEST_U = np.nextafter(1, 0)
