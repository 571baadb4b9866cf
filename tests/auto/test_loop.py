"""Whatever is guessed, `auto` gives plain decoding's tokens."""

from itertools import islice

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from minispec import Options
from minispec.auto.loop import coupled
from minispec.auto.tree import Tree
from minispec.decode import plain
from minispec.engine.api import Engine
from minispec.engine.checked import Blame, CheckedDrafter, TreeGuesser
from minispec.engine.pair import Pair, names
from minispec.model.cache import Reader
from minispec.ops.cpu import backend
from minispec.sampling import Sampling
from tests.support import favourable_engine, host, random_model

SAMPLINGS = st.builds(
    Sampling,
    temperature=st.sampled_from([0, 0.3, 0.8, 2.5]),
    top_k=st.none() | st.integers(1, 40),
    top_p=st.none() | st.floats(0.05, 1),
)
SEEDS = st.integers(0, 2**64)


class Hostile:
    """It knows the true text, and plants it in trees of any shape among wrong and repeated tokens."""

    def __init__(self, truth, random):
        self.truth, self.random = truth, random

    def plan(self, text, depth):
        tree, depths = Tree(text[-1:]), [0]
        for _ in range(self.random.randint(0, 15) if depth else 0):
            parent = self.random.choice([row for row, d in enumerate(depths) if d < depth])
            right = self.truth[len(text) + depths[parent]]
            tree.tokens.append(self.random.choice([right, right, (right + 1) % 101, 0]))
            tree.parents.append(parent)
            tree.sources.append("draft")
            depths.append(depths[parent] + 1)
        return tree

    def observe(self, round_, seconds):
        pass


def test_hostile_trees_never_change_the_text(tuned_ops):
    model, accepted = random_model(tuned_ops), []

    @settings(max_examples=30)
    @given(SAMPLINGS, SEEDS, st.lists(st.integers(0, 100), min_size=1, max_size=40), st.randoms(use_true_random=True))
    def check(sampling, seed, prompt, random):
        expected = [round_.tokens[0] for round_ in islice(plain(Reader(model), prompt, sampling, seed), 25)]
        guesser = Hostile(prompt + expected, random)
        rounds = list(coupled(Reader(model), guesser, prompt, sampling, seed, end=len(prompt) + 25))
        assert [token for round_ in rounds for token in round_.tokens] == expected
        accepted.extend(round_.accepted for round_ in rounds)

    check()
    assert max(accepted) >= 3


def test_the_real_planner_never_changes_the_text_on_any_thread_count(tuned_tiny, monkeypatch):
    monkeypatch.setattr(backend, "THREADED_BYTES", 0)
    baseline, sources = Engine(tuned_tiny), set()
    engines = [favourable_engine(Pair(*names("tiny"), tuned_tiny.ops.name, threads)) for threads in (1, 3)]
    engines.append(favourable_engine(tuned_tiny, draft=9))  # lookup alone
    engines += [favourable_engine(tuned_tiny, self=0.02, draft=draft) for draft in (0.002, 9)]

    @settings(max_examples=30)
    @given(SAMPLINGS, SEEDS, st.sampled_from(["ROMEO:\n", "x = [1, 2]\ny = [1, 2]\nz"]), st.sampled_from(engines))
    def check(sampling, seed, prompt, engine):
        shared = {**vars(sampling), "seed": seed, "max_tokens": 30}
        auto = engine.generate(prompt, Options(drafter="auto", **shared))
        assert auto.tokens == baseline.generate(prompt, Options(drafter="none", **shared)).tokens
        sources.update(source for source, count in auto.stats.accepted_from.items() if count)

    check()
    assert sources == {"draft", "runner_up", "lookup", "self"}


class Paths:
    """A user's tree drafter. Its second path is right for two tokens, and its third is as long as it may be."""

    def __init__(self, truth):
        self.truth, self.seen = truth, []

    def propose_tree(self, text, k):
        first, second = self.truth[len(text) : len(text) + 2]
        return [[first, (second + 1) % 101], [first, second], [(first + 1) % 101] * k, []]

    def observe(self, round_):
        self.seen.append((round_.tree, host(round_.tree_logits).copy()))


def test_a_users_paths_become_one_tree_and_it_is_shown_the_logits_of_every_row(tuned_ops):
    model, prompt, sampling = random_model(tuned_ops), [5, 6, 7], Sampling(0.8)
    plainly = [(r.tokens[0], host(r.logits[0]).copy()) for r in islice(plain(Reader(model), prompt, sampling, 1), 8)]
    drafter, found = Paths(prompt + [token for token, _ in plainly]), []
    checked = CheckedDrafter(drafter, Blame("mine"), 101)
    for round_ in coupled(Reader(model), TreeGuesser(checked, 3, "mine"), prompt, sampling, 1, end=11):
        found += zip(round_.tokens, host(round_.logits).copy(), strict=True)
    assert [token for token, _ in found] == drafter.truth[3:]
    assert np.array_equal([row for _, row in found], [row for _, row in plainly])

    (tree, logits), _, (last, _) = drafter.seen
    assert (tree.parents, tree.sources[1:]) == ([-1, 0, 1, 1, 0, 4, 5], ["mine"] * 6)
    rejected = [*drafter.truth[:4], *tree.tokens[4:]]
    assert np.array_equal(logits[6], host(Reader(model).score(rejected))[0])
    assert (last.tokens, last.reason) == ([drafter.truth[-2]], "no_room")
