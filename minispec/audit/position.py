"""Auditing plain decoding and `auto`. They draw by position, not through a chance, so they have no branches to walk."""

from dataclasses import dataclass

import numpy as np

from minispec.audit.empirical import FALSE_ALARM, fits, frequencies
from minispec.audit.exact import first_tokens, target_law
from minispec.audit.scripted import Text, random_pair, random_transformer
from minispec.audit.verdict import Verdict
from minispec.auto.loop import coupled
from minispec.auto.tree import Tree
from minispec.decode import plain
from minispec.model.cache import Reader
from minispec.sampling import Sampling

SAMPLINGS = (Sampling(0.0), Sampling(1.0), Sampling(0.7, top_k=3), Sampling(1.5, top_p=0.8))
SEEDS = 3000
TEXTS, LENGTH, VOCABULARY = 24, 24, 4


def audit_plain() -> Verdict:
    target, _ = random_pair("ordinary", VOCABULARY, seed=0)

    def text(seed: int) -> Text:
        return first_tokens(plain(target, [0], SAMPLINGS[2], seed), 2)

    lossless = fits(frequencies(text, SEEDS), target_law(target, [0], SAMPLINGS[2], 2), SEEDS)
    note = (
        "Plain decoding draws from noise keyed by seed and position, so it has no branches to walk. Its frequencies "
        f"are tested against the target's law instead, with a false-alarm rate under {FALSE_ALARM:.0e}."
    )
    return Verdict("drafter none", lossless, f"samples from {SEEDS:,} seeds", notes=[note])


def audit_auto() -> Verdict:
    same = 0
    for seed in range(TEXTS):
        rng, sampling = np.random.default_rng(seed), SAMPLINGS[seed % len(SAMPLINGS)]
        model, prompt = random_transformer(VOCABULARY, seed), rng.integers(VOCABULARY, size=3).tolist()
        rounds = coupled(Reader(model), _ArbitraryTrees(rng), prompt, sampling, seed, len(prompt) + LENGTH)
        same += first_tokens(rounds, LENGTH) == first_tokens(plain(Reader(model), prompt, sampling, seed), LENGTH)
    note = (
        "It draws as plain decoding does, so it has no branches to walk either. It claims more than the same law: the "
        "same tokens. Its real loop is run with arbitrary trees of guesses on small random transformers."
    )
    return Verdict("drafter auto", same == TEXTS, f"{same} of {TEXTS} texts are plain decoding's", notes=[note])


@dataclass(frozen=True)
class _ArbitraryTrees:
    """A guesser with no plan. Among so few tokens it is often right, on any branch of its tree."""

    rng: np.random.Generator

    def rest(self) -> int:
        return int(self.rng.integers(2))

    def plan(self, text: list[int], depth: int) -> Tree:
        tree, depths = Tree(text[-1:]), [0]
        for _ in range(self.rng.integers(24)):
            parent, token = int(self.rng.integers(len(depths))), int(self.rng.integers(VOCABULARY))
            if depths[parent] < depth:
                depths.append(depths[parent] + 1)
                tree.tokens.append(token)
                tree.parents.append(parent)
                tree.sources.append("draft")
        return tree

    def observe(self, tokens: list[int], pass_seconds: float, seconds: float) -> None:
        """It learns nothing."""
