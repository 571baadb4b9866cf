"""Cases whose distributions have a long tail, as a real model's do. They catch code that cuts the tail off.

Among three tokens, a top-50 or a least probability of 0.001 cuts nothing. Two shapes of tail show every such cut:

- `steep` has a token at every scale of probability, for top-p, min-p and a least probability. It can be walked.
- `flat` has most of its mass in thousands of unlikely tokens, so that any top-k loses most of it.

In each case only one thing has the tail, which keeps the branches few.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from minispec.audit.cases import UNCUT, Case, padded
from minispec.audit.guard import GuardedDrafter
from minispec.audit.load import Maker, NewDrafter
from minispec.audit.scripted import Table, constant, random_transformer
from minispec.audit.verdict import Stuck
from minispec.decode import speculative
from minispec.model.transformer import Transformer
from minispec.sampling import Chance, Probs
from minispec.verify import verify

STEEP, WALKABLE, REALISTIC = 64, 1024, 32_000  # sizes of vocabulary
WARM_UP = 32  # rounds that a drafter sees first, for one that lies only about what it has learnt


def steep(vocabulary: int) -> Probs:
    """From 0.6 down to 10⁻⁶, and then tokens under 10⁻⁷ that only matter together."""
    scales = min(vocabulary, 16)
    weights = np.concatenate([np.geomspace(1, 2e-6, scales), np.linspace(1.6e-7, 1e-7, vocabulary - scales)])
    return weights / weights.sum()


def flat(vocabulary: int) -> Probs:
    """Three likely tokens, and 80% of the mass spread over the rest, in no order."""
    tail = np.random.default_rng(0).permutation(np.linspace(1, 2, vocabulary - 3))
    return np.concatenate([[0.1, 0.06, 0.04], 0.8 * tail / tail.sum()])


@cache
def rule_tails(width: int = 0) -> list[Case]:
    cases = []
    for tail in padded(steep(STEEP), width), flat(REALISTIC):
        certain, last = _one_hot(0, len(tail)), np.flatnonzero(tail)[-1]
        unlikely = _one_hot(last, len(tail))
        two_unlikely = 0.75 * unlikely + 0.25 * _one_hot(last - 1, len(tail))
        # At the first guess; and after one that is sure to stay, with a one-hot q, which a rule may treat apart.
        for sure, q in ([], two_unlikely), ([certain], unlikely):
            cases += [
                _by_position([*sure, tail], [*sure, q], "the residual has a long tail"),
                _by_position([*sure, q, tail], [*sure, q], "the bonus token's p has a long tail"),
                _by_position([*sure, _wanting(tail)], [*sure, tail], "p and q have a long tail"),
            ]
    # A residual made from q's top-k is wrong at a token that p wants and that is the last of q's.
    tail = padded(flat(WALKABLE), width)
    p = (_one_hot(0, len(tail)) + _one_hot(int(tail[:WALKABLE].argmin()), len(tail))) / 2
    return [*cases, _by_position([p], [tail], "q has a long tail")]


def drafter_tails(
    maker: Maker, own_vocabulary: int | None, width: int, on_transformers: bool
) -> Iterator[tuple[Case, NewDrafter]]:
    """The target is made to want what the drafter says that it offers, wherever the drafter gets its q from."""
    # The vocabulary, K, and the rounds that come first. With K = 1, one branch shows the whole of a token's excess.
    large = [(1, 0), (3, 0), (1, WARM_UP), (3, WARM_UP)]
    shapes = [(STEEP, 1, 0), (STEEP, 1, WARM_UP), (8, 2, 0), *((REALISTIC, k, rounds) for k, rounds in large)]
    if own_vocabulary:
        shapes = [(own_vocabulary, k, rounds) for k, rounds in large if k == 1 or own_vocabulary > STEEP]
    for vocabulary, k, rounds in shapes:
        tail, transformers = _tail(vocabulary, width), _transformers(vocabulary, width) if on_transformers else None
        # Many different tokens have followed token 0, so that a drafter that counts them has a long tail too.
        followers = min(vocabulary, 8 if on_transformers else 1000)
        text = [0, *(token for follower in range(followers) for token in (follower, 0))]
        table = constant(tail, context=10_000)
        start = Case(table, table, text, k, transformers=transformers, realistic=vocabulary > STEEP)

        text = list(text)
        try:
            new_drafter = maker.fresh(start, partial(_warm_up, start, rounds, text))
            p = _wanting(_first_q(new_drafter, text, k, tail))
        except Stuck as stuck:  # let it happen in the case, where code that is only slow is excused
            yield start, partial(_raise, stuck)
            return
        about = f"after {rounds} rounds, q has a long tail" if rounds else "q has a long tail"
        yield replace(start, target=_table([p] * k, len(text)), text=text, about=about), new_drafter


def _raise(stuck: Stuck) -> NoReturn:
    raise stuck


def _tail(vocabulary: int, width: int) -> Probs:
    return padded(steep(vocabulary) if vocabulary <= STEEP else flat(vocabulary), width)


@cache
def _transformers(vocabulary: int, width: int) -> tuple[Transformer, Transformer]:
    target, draft = (random_transformer(_tail(vocabulary, width), seed, spread=0.1) for seed in range(2))
    return target, draft


def _warm_up(case: Case, rounds: int, text: list[int], drafter: Any) -> None:
    """Run the real loop, and leave its text in `text`. Each round ends in token 0, so that the drafter knows it."""

    def ending_in_zero(p: Probs, q: Probs, guesses: list[int], chance: Chance) -> list[int]:
        return [*verify(p, q, guesses, chance)[:-1], 0]

    checked = GuardedDrafter(drafter, case.target.vocabulary)
    loop = speculative(case.primed_target(), checked, case.text[:-1], UNCUT, Chance(0), case.k, ending_in_zero)
    text[:] = case.text + [token for round_ in islice(loop, 1, 1 + rounds) for token in round_.tokens]


def _first_q(new_drafter: NewDrafter, text: list[int], k: int, otherwise: Probs) -> Probs:
    for seed in range(4):  # a drafter may leave it to chance whether it guesses
        guesses, q = GuardedDrafter(new_drafter(), len(otherwise)).propose(text, k, Chance(seed))
        if guesses:
            return q[0] / q[0].sum()
    return otherwise


def _wanting(q: Probs) -> Probs:
    """A p whose residual is token 0 alone. Every other token can come out only as an accepted guess."""
    return 0.9 * q + 0.1 * _one_hot(0, len(q))


def _by_position(p: list[Probs], q: list[Probs], about: str) -> Case:
    return Case(_table(p, 2), _table(q, 2), [0, 0], k=len(q), about=about, realistic=len(q[0]) == REALISTIC)


def _table(rows: list[Probs], start: int) -> Table:
    """These rows from position `start` on, whatever the text is, and token 0 after them."""
    rows = [*rows, _one_hot(0, len(rows[0]))]
    return Table(lambda text: rows[min(len(text) - start, len(rows) - 1)], len(rows[0]), context=10_000)


def _one_hot(token: int, vocabulary: int) -> Probs:
    return np.eye(1, vocabulary, token)[0]
