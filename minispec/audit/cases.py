"""The small models that an audit runs on, smallest first, so that the first failure is easy to read."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from minispec.audit.scripted import KINDS, Table, Text, random_pair
from minispec.sampling import Probs, Sampling

MOST_TOKENS = 12  # of a larger vocabulary, the target uses only so many
MOST_TEXTS = 600  # a case whose guesses and last tokens can fall in more ways is left out
PLAIN = Sampling(temperature=1.0)


@dataclass(frozen=True, eq=False)
class Case:
    target: Table  # certain of the last token of `text`, so that the first round starts from all of it
    draft: Table
    text: list[int]
    k: int
    rounds: int = 1
    sampling: Sampling = PLAIN

    @property
    def length(self) -> int:
        """The most tokens that its rounds can yield."""
        return self.rounds * (self.k + 1)


@cache
def rule_cases() -> list[Case]:
    """One round each: if that is lossless from any text, so is a run of them."""
    shapes = [("ordinary", 2, 1)] * 3
    shapes += [(kind, vocabulary, k) for vocabulary, k in [(2, 1), (3, 1), (4, 1), (2, 2), (3, 2)] for kind in KINDS]
    shapes += [(kind, 2, 3) for kind in KINDS] + [("ordinary", 3, 3), ("mixed", 3, 3), ("ordinary", MOST_TOKENS, 1)]
    shapes += [("ordinary", 2, 5), ("close", 2, 5), ("one-hot q", 2, 8), ("ordinary", 3, 0)]
    return [_case(kind, vocabulary, k, [0, 0], seed) for seed, (kind, vocabulary, k) in enumerate(shapes)]


@cache
def drafter_cases(vocabulary: int) -> list[Case]:
    """Texts that repeat, for drafters that copy, and several rounds, for drafters that remember."""
    samplings = [PLAIN, Sampling(1.0, top_k=2), Sampling(0.6), Sampling(1.5, top_p=0.7), Sampling(0.0)]
    shapes = [(k, 1, sampling) for k in (1, 1, 2) for sampling in samplings]
    shapes += [(1, 2, PLAIN), (1, 2, samplings[1]), (3, 1, PLAIN), (5, 1, samplings[1]), (2, 2, samplings[1])]
    shapes += [(1, 3, samplings[1]), (0, 1, PLAIN)]
    used, cases = min(vocabulary, MOST_TOKENS), []
    for seed, (k, rounds, sampling) in enumerate(shapes):
        if (used**k * (sampling.top_k or used)) ** rounds > MOST_TEXTS:
            continue
        rng = np.random.default_rng(seed)
        phrase = [*rng.permutation(used).tolist(), *rng.integers(used, size=3).tolist()]
        text = phrase * 2 + (phrase[:4] if seed % 2 == 0 else rng.integers(used, size=3).tolist())
        case = _case("ordinary", used, k, text, seed)
        target, draft = (_widened(table, vocabulary) for table in (case.target, case.draft))
        cases.append(Case(target, draft, text, k, rounds, sampling))
    return cases


def _case(kind: str, vocabulary: int, k: int, text: list[int], seed: int) -> Case:
    target, draft = random_pair(kind, vocabulary, seed)
    certain = np.eye(vocabulary)[text[-1]]

    def row(before: Text) -> Probs:
        return certain if len(before) < len(text) else target.row(before)

    return Case(replace(target, row=row), draft, text, k)


def _widened(table: Table, vocabulary: int) -> Table:
    spare = np.zeros(vocabulary - table.vocabulary)
    return Table(lambda text: np.concatenate([table.row(text), spare]), vocabulary)
