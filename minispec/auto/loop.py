"""Coupled sampling (Daliri et al., arXiv 2408.07978) over a tree of guesses.

Every token is the one that plain decoding would draw, from the same logits and the same noise.
A guess only decides whether those logits are at hand already. So nothing that a guesser does, be it
clever, hostile or led by the clock, can change the text.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Protocol

from minispec.auto.tree import Tree
from minispec.decode import Round, plain
from minispec.model.cache import Reader
from minispec.sampling import Sampling, draw


@dataclass(frozen=True)
class TreeRound(Round):
    """Its `guesses` are the path that survived, and the best guess that failed after it."""

    drafted: int = 0  # guesses in the whole tree
    sources: list[str] = field(default_factory=list)  # of each accepted token
    tree: Tree | None = None
    path: list[int] = field(default_factory=list)  # the rows of the tree that survived, the root first


class Guesser(Protocol):
    def rest(self) -> int:
        """How many tokens to decode plainly before the next round."""

    def plan(self, text: list[int], depth: int) -> Tree:
        """Guesses at what follows `text`, at most `depth` deep."""

    def observe(self, tokens: list[int], pass_seconds: float, seconds: float) -> None:
        """What the planned round yielded, how long the target's pass took, and how long all of it."""


def coupled(
    target: Reader, guesser: Guesser, prompt: list[int], sampling: Sampling, seed: int, end: int
) -> Iterator[Round]:
    """Plain decoding's tokens for this seed, until the text is `end` tokens long."""
    text, rest = list(prompt), 1  # the first token comes from the pass over the prompt alone
    while True:
        for round_ in islice(plain(target, text, sampling, seed), min(rest, end - len(text))):
            text += round_.tokens
            yield round_
        if len(text) == end:
            return

        began = perf_counter()
        tree = guesser.plan(text, end - len(text) - 1)
        planned = perf_counter()
        path, tokens = _check(target, tree, len(text), sampling, seed)
        checked = perf_counter()
        text += tokens
        guesser.observe(tokens, checked - planned, checked - began)
        rest = guesser.rest()

        guesses = tokens[:-1] + list(tree.children(path[-1]))[:1]
        sources = [tree.sources[row] for row in path[1:]]
        yield TreeRound(tokens, guesses, drafted=len(tree.tokens) - 1, sources=sources, tree=tree, path=path)


def _check(target: Reader, tree: Tree, length: int, sampling: Sampling, seed: int) -> tuple[list[int], list[int]]:
    """Score the tree in one pass, draw down it, and keep the surviving path in the cache."""
    logits = tree.score(target)
    if sampling.temperature == 0:  # all rows at once, so that a GPU is waited for once
        best = logits.argmax(axis=1).tolist()
        path, tokens = tree.walk(lambda row, depth: best[row])
    else:
        path, tokens = tree.walk(lambda row, depth: draw(logits[row], sampling, seed, length + depth))
    root = length - 1
    target.keep(root, [root + row for row in path])
    return path, tokens
