"""A rule's exact output at every position of a real round, over the whole vocabulary.

A real round has too many branches to walk. So one position at a time keeps its q, cut to the likeliest tokens, and the
other guesses are fixed. That is a drafter like any other, so a lossless rule must still give p there.
"""

from collections.abc import Iterator
from contextlib import suppress
from time import thread_time

import numpy as np

from minispec.audit.exact import TooManyBranches, branches
from minispec.audit.real_rounds import spelt
from minispec.audit.verdict import Mistake
from minispec.decode import Round
from minispec.engine.options import Options
from minispec.sampling import Chance, Probs, one_hot
from minispec.verify import Verifier

WIDTHS = 2, 64  # of q's likeliest tokens: first a few at every position, and then many, while there is time
TOLERANCE = 1e-5  # in total variation
DRAWS = 40_000
SECONDS = 2.5  # of CPU time for each width


class _NotTheOutput(BaseException):
    """A pick over the whole vocabulary was more than the round's last token."""


class _LastPick(Chance):
    """A rule usually ends in one pick over the whole vocabulary. Its weights say what thousands of branches would.

    So only two tokens are tried, to see that the one picked is the one returned.
    """

    def __init__(self, walker: Chance, vocabulary: int) -> None:
        self._walker, self._vocabulary = walker, vocabulary
        self.weights: Probs | None = None
        self.token = -1

    def flip(self, probability: float) -> bool:
        self._require_first()
        return self._walker.flip(probability)

    def pick(self, weights: Probs) -> int:
        self._require_first()
        if len(weights) != self._vocabulary or np.count_nonzero(weights) <= max(WIDTHS) // 2:
            return self._walker.pick(weights)
        self.weights = weights / weights.sum()
        self.token = int(weights.argmax() if self._walker.flip(0.5) else np.flatnonzero(weights)[-1])
        return self.token

    def _require_first(self) -> None:
        if self.weights is not None:
            raise _NotTheOutput


def check_rule(rule: Verifier, rounds: list[tuple[Options, Round]]) -> tuple[int, str]:
    """Returns the number of positions that were checked, and what is wrong, if anything."""
    checked = 0
    for width in WIDTHS:
        end = thread_time() + SECONDS
        for options, p, q, position in _positions(rounds):
            if thread_time() > end:
                break
            with suppress(TooManyBranches):
                output = output_at(rule, p, q, position, width, end)
                checked += 1
                if (distance := np.abs(output - p[position]).sum() / 2) > TOLERANCE:
                    worst = int(np.abs(output - p[position]).argmax())
                    return checked, (
                        f"With {spelt(options)}, token {position + 1} of a round is {distance:.2g} from p in total "
                        f"variation. Token {worst} comes out with probability {output[worst]:.6f}, "
                        f"and p is {p[position, worst]:.6f}."
                    )
    return checked, ""


def _positions(rounds: list[tuple[Options, Round]]) -> Iterator[tuple[Options, Probs, Probs, int]]:
    """In a shuffled order, so that a slow rule, which meets only the first few, meets every kind."""
    each = [(options, r.p, r.q, i) for options, r in rounds if r.p is not None for i in range(len(r.p))]
    for index in np.random.default_rng(0).permutation(len(each)):
        options, p, q, position = each[index]
        assert q is not None
        yield options, p, q, position


def output_at(
    rule: Verifier, p: Probs, q: Probs, position: int, width: int = max(WIDTHS), end: float = np.inf
) -> Probs:
    """The distribution of the token at `position`, given that the fixed guesses came before it.

    Raises `TooManyBranches` if there are, or when the thread's CPU time passes `end`.
    """
    try:
        return _output(rule, p, q, position, width, end, shortcut=True)
    except _NotTheOutput:
        return _output(rule, p, q, position, width, end, shortcut=False)


def _output(rule: Verifier, p: Probs, real_q: Probs, position: int, width: int, end: float, shortcut: bool) -> Probs:
    vocabulary, fixed = p.shape[1], p[:-1].argmax(axis=1).tolist()
    q = one_hot(np.array(fixed, int)[:, None], vocabulary)
    if position < len(q):
        likeliest = np.argsort(-real_q[position])[:width]
        q[position] = 0
        q[position, likeliest] = real_q[position, likeliest] / real_q[position, likeliest].sum()

    def run(walker: Chance) -> tuple[list[int], Probs | None] | Mistake:
        guesses = [walker.pick(q[i]) if i == position else x for i, x in enumerate(fixed)]
        last = _LastPick(walker, vocabulary)
        try:
            tokens = rule(p, q, guesses, last if shortcut else walker)
        except Mistake as mistake:
            return mistake
        if last.weights is not None and tokens[-1] != last.token:
            raise _NotTheOutput
        return tokens, last.weights

    wanted = [p[i, x] for i, x in enumerate(fixed[:position])]
    output = np.zeros(vocabulary)
    for result, probability in branches(run, most_draws=DRAWS):
        if thread_time() > end:
            raise TooManyBranches
        share = probability / np.prod(wanted)
        if isinstance(result, Mistake):
            if share > TOLERANCE / 10:  # rounding may open a branch that can't be, such as rejecting where p = q
                raise result
            continue
        tokens, weights = result
        at = min(position, len(tokens) - 1)
        if tokens[:at] != fixed[:at]:
            continue
        if weights is None or at < len(tokens) - 1:
            weights = np.eye(1, vocabulary, tokens[at])[0]
        if at == position:
            output += share * weights
        else:  # the round ended early, and the target goes on from it
            output += share * weights[fixed[at]] * np.prod(wanted[at + 1 :]) * p[position]
    return output
