"""Rules and drafters such as learners write, right and wrong, for the audit to judge."""

import random
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np

from minispec.audit.wrong import accept_everything, accept_too_readily, resample_from_p
from minispec.draft import ModelDrafter
from minispec.verify import residual, verify


def rule(accept, redraw=lambda p, q, chance: chance.pick(residual(p, q))):
    def verify(p, q, guesses, chance):
        for i, x in enumerate(guesses):
            if not accept(p[i, x], q[i, x], chance):
                return [*guesses[:i], redraw(p[i], q[i], chance)]
        return [*guesses, chance.pick(p[-1])]

    return verify


def labs_flip(p, q, chance):
    return chance.flip(p / q)


def untidy(p, q, guesses, chance):
    """Prints, flips ahead and above 1, picks unnormalised, changes its arguments, and returns NumPy's ints."""
    print("p is", len(p))
    passes = [chance.flip(p[i, x] / q[i, x]) for i, x in enumerate(guesses)]
    kept = [*passes, False].index(False)
    p[: len(q)] -= q
    guesses[kept:] = [chance.pick(list(7 * p[kept].clip(0)))]
    return tuple(np.array(guesses))


def by_rejection(p, q, chance):
    while True:
        x = chance.pick(p)
        if chance.flip(1 - q[x] / p[x]):
            return x


def ignores_guesses(p, q, guesses, chance):
    return np.array([chance.pick(p[0])])


def first_guess_only(p, q, guesses, chance):
    return verify(p[:2], q[:1], [guesses[0]], chance)


def wrong_when(condition, mistake=resample_from_p):
    return lambda p, q, guesses, chance: (mistake if condition(p, q) else verify)(p, q, guesses, chance)


def wrong_from_the_fourth_guess(p, q, guesses, chance):
    tokens = verify(p, q, guesses, chance)
    return [*tokens[:-1], chance.pick(p[len(tokens) - 1])] if len(tokens) > 3 else tokens


def greedy_bonus(p, q, guesses, chance):
    tokens = verify(p, q, guesses, chance)
    return [*guesses, p[-1].argmax()] if len(tokens) > len(guesses) else tokens


def flips_a_lot(inner):
    def verify(p, q, guesses, chance):
        for _ in range(12):
            chance.flip(0.5)
        return inner(p, q, guesses, chance)

    return verify


def quadratic(p, q, guesses, chance):
    p = np.array([[each / sum(row) for each in row] for row in p.tolist()])
    return verify(p, q, guesses, chance)


rounded = rule(
    lambda p, q, chance: chance.flip(np.float32(p) / (np.float32(q) + 1e-10) - 1e-10),
    lambda p, q, chance: chance.pick(np.maximum(p - q, 0) / np.maximum(p - q, 0).sum()),
)
loops_until_it_lands = rule(labs_flip, by_rejection)
slightly_biased_loop = rule(lambda p, q, chance: chance.flip(1.02 * p / q), by_rejection)
too_strict = rule(lambda p, q, chance: chance.flip(0.98 * min(1, p / q)))
wrong_for_zeros = wrong_when(lambda p, q: (p == 0).any())
wrong_for_one_hot_q = wrong_when(lambda p, q: (q == 1).any(), accept_too_readily)
wrong_for_equals = wrong_when(lambda p, q: np.array_equal(p[:-1], q) and len(q), lambda p, q, g, chance: [*g, 0])
wrong_with_no_guesses = wrong_when(lambda p, q: not len(q), lambda p, q, g, chance: [0])
wasteful_and_wrong = flips_a_lot(accept_everything)

RNG = np.random.default_rng(0)
uses_random = rule(lambda p, q, chance: random.random() < p / q)
uses_numpy = rule(lambda p, q, chance: np.random.rand() < p / q)
uses_a_generator = rule(lambda p, q, chance: RNG.random() < p / q)
makes_a_generator = rule(labs_flip, lambda p, q, chance: np.random.default_rng().choice(len(p), p=residual(p, q)))
reads_u = rule(lambda p, q, chance: chance.random() < p / q)
picks_from_negatives = rule(labs_flip, lambda p, q, chance: chance.pick(p - q))
raises = rule(lambda p, q, chance: [][0])
exits = rule(lambda p, q, chance: sys.exit(0))
returns_floats = rule(labs_flip, lambda p, q, chance: 1.0)
returns_too_large = rule(labs_flip, lambda p, q, chance: len(p))
returns_negative = rule(labs_flip, lambda p, q, chance: -1)


def returns_none(p, q, guesses, chance):
    verify(p, q, guesses, chance)


def forgets_the_last_token(p, q, guesses, chance):
    return verify(p, q, guesses, chance)[:-1]


def replaces_the_guesses(p, q, guesses, chance):
    return [chance.pick(row) for row in p]


class Fixed:
    """Hard-codes its vocabulary, and can't guess nothing."""

    q = np.array([0.1, 0.2, 0.3, 0.15, 0.25])

    def propose(self, text, k, chance):
        return [chance.pick(self.q) for _ in range(k)], np.stack([self.q] * k)


class Counting:
    """Remembers every text that it is shown, and returns lists."""

    def __init__(self, vocab_size=3):
        self.counts, self.xp = Counter(range(vocab_size)), np

    def propose(self, text, k, chance):
        self.counts.update(text)
        q = [self.counts[token] / self.counts.total() for token in sorted(self.counts)]
        guesses = tuple(np.int64(chance.pick(q)) for _ in range(min(k, 1)))
        return guesses, [q] * len(guesses)


counting = Counting()


class Cautious(ModelDrafter):
    def propose(self, text, k, chance):
        guesses, q = super().propose(text, k, chance)
        kept = next((i + 1 for i, x in enumerate(guesses) if q[i, x] < 0.4), k)
        return guesses[:kept], q[:kept]


class Withdrawing(ModelDrafter):
    def propose(self, text, k, chance):
        guesses, q = super().propose(text, k, chance)
        kept = next((i for i, x in enumerate(guesses) if q[i, x] < 0.4), k)
        return guesses[:kept], q[:kept]


class GreedyLiar(Fixed):
    def propose(self, text, k, chance):
        return [2] * k, np.tile(self.q, (k, 1))


class LiesLater:
    def __init__(self, draft, sampling):
        self.honest, self.calls = ModelDrafter(draft, sampling), 0

    def propose(self, text, k, chance):
        guesses, q = self.honest.propose(text, k, chance)
        self.calls += 1
        return (guesses if self.calls == 1 else q.argmax(axis=1)), q


class LiesOnceItHasObserved(ModelDrafter):
    observed = False

    def propose(self, text, k, chance):
        guesses, q = super().propose(text, k, chance)
        return (q.argmax(axis=1) if self.observed else guesses), q

    def observe(self, round_):
        object.__setattr__(self, "observed", True)


class ChangesTheRound(ModelDrafter):
    def observe(self, round_):
        round_.tokens.pop()


def closure(vocabulary):
    """What it remembers is in no attribute, so a copy would share it."""
    calls = []

    def propose(text, k, chance):
        calls.append(k)
        q = np.arange(len(calls), len(calls) + vocabulary) / sum(range(len(calls), len(calls) + vocabulary))
        return [chance.pick(q) for _ in range(min(k, 1))], [q] * min(k, 1)

    return SimpleNamespace(propose=propose)


def silent(text, k, chance):
    return [], []


def wide(text, k, chance):
    return [text[-1]] * k, np.eye(1, 500, text[-1]).repeat(k, axis=0)


def returning(result):
    return lambda text, k, chance: result


class Seeded(Fixed):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def propose(self, text, k, chance):
        return self.rng.choice(5, size=k, p=self.q), np.tile(self.q, (k, 1))


class Needy(Fixed):
    def __init__(self, corpus):
        self.corpus = corpus


def appends_to_text(text, k, chance):
    text.append(0)
    return [], []


too_many = returning(([0, 0], [[1, 0], [1, 0]]))
no_q = returning([0])
flat_q = returning(([0], [0.5, 0.5]))
logits_for_q = returning(([0], [[2.0, -1.0]]))
