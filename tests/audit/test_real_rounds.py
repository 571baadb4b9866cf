"""Code that is right in every small case, and lossy only on real rounds; and right code that is unusual."""

from dataclasses import replace

import numpy as np
import pytest

from minispec.audit.run import audit
from minispec.audit.wording import worded
from minispec.draft import ModelDrafter
from minispec.model.logit_rules import Ruled
from minispec.sampling import one_hot
from minispec.verify import residual

pytestmark = pytest.mark.usefixtures("few_small_cases", "no_tails")


def rule_with(resample):
    def rule(p, q, guesses, chance):
        for i, x in enumerate(guesses):
            if not chance.flip(p[i, x] / q[i, x]):
                return [*guesses[:i], resample(i, p[i], q[i], chance)]
        return [*guesses, chance.pick(p[-1])]

    return rule


def top(weights, count):
    return np.where(weights >= np.sort(weights)[-count:][0], weights, 0)


def by_index(weights, count, chance):
    best = np.argsort(-weights)[:count]
    return int(best[chance.pick(weights[best])])


LOSSY_RULES = {
    "top 50 from the third": lambda i, p, q, chance: chance.pick(top(residual(p, q), 50 if i >= 2 else len(p))),
    "top 500 at the tenth": lambda i, p, q, chance: chance.pick(top(residual(p, q), 500 if i == 9 else len(p))),
    "by index": lambda i, p, q, chance: by_index(residual(p, q), 50, chance) if i > 3 else chance.pick(residual(p, q)),
    "q's top 20, late": lambda i, p, q, chance: chance.pick(residual(p, top(q, 20) if i >= 2 else q)),
}


@pytest.mark.parametrize("name", LOSSY_RULES)
def test_a_rule_that_cuts_only_at_later_guesses_is_lossy(name):
    (verdict,) = audit(verifier=rule_with(LOSSY_RULES[name]))
    assert (verdict.lossless, verdict.evidence) == (False, "real rounds")
    assert "total variation" in worded([verdict])


def draw_and_compare(p, q, guesses, chance):
    for i, x in enumerate(guesses):
        if (token := chance.pick(p[i])) != x:
            return [*guesses[:i], token]
    return [*guesses, chance.pick(p[-1])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        "token",
        "block",
        draw_and_compare,
        lambda p, q, guesses, chance: [chance.pick(p[0])],
        rule_with(lambda i, p, q, chance: by_index(residual(p, q), len(p), chance)),
    ],
)
def test_a_right_rule_passes_and_the_verdict_says_what_was_covered(rule):
    (verdict,) = audit(verifier=rule)
    assert verdict.lossless and "positions of real rounds in 11 settings" in verdict.evidence


class Favourite:
    """Takes its favourite whenever `when` says so, and reports the full q."""

    def __init__(self, draft, sampling):
        self.draft, self.sampling, self.rounds = draft, sampling, 0

    def propose(self, text, k, chance):
        self.rounds += 1
        guesses, q = [], []
        for i in range(k):
            q.append(self.sampling.probs(self.draft.score(text + guesses)[0]))
            guesses.append(int(q[-1].argmax()) if self.when(i) else chance.pick(q[-1]))
        return guesses, q


@pytest.mark.parametrize(
    "when",
    [
        lambda self, i: self.sampling.temperature < 0.4,
        lambda self, i: self.sampling.min_p is not None,
        lambda self, i: i >= 6,
        lambda self, i: self.rounds > 60,
    ],
    ids=["cold", "min-p", "late in a round", "late in a run"],
)
def test_a_drafter_that_misreports_q_only_sometimes_is_lossy(when):
    (verdict,) = audit(drafter=type("Sometimes", (Favourite,), {"when": when}))
    assert (verdict.lossless, verdict.evidence) == (False, "real rounds")
    assert "the distribution that chance was given" in verdict.notes[0]


class Mixture:
    """Right, though no one pick is given its q."""

    def __init__(self, draft, sampling):
        self.draft, self.sampling = draft, sampling

    def propose(self, text, k, chance):
        q = self.sampling.probs(self.draft.score(text))
        guess = text[-1] if chance.flip(0.3) else chance.pick(q[0])
        return [guess][:k], (0.7 * q + 0.3 * one_hot(np.array([text[-1:]]), q.shape[1]))[:k]


@pytest.mark.slow
@pytest.mark.parametrize(
    "drafter", ["model", "lookup", Mixture, lambda draft, sampling: ModelDrafter(draft, replace(sampling, top_k=3))]
)
def test_a_right_drafter_passes(drafter):
    (verdict,) = audit(drafter=drafter)
    assert verdict.lossless and "guesses of real rounds" in verdict.evidence


def test_a_penalty_that_sees_later_guesses_is_lossy(monkeypatch):
    def score(ruled, text, n=1):
        return ruled._ruled(ruled._model.score(text, n), lambda row: np.array(text))

    monkeypatch.setattr(Ruled, "score", score)
    (verdict,) = audit(drafter="model")
    assert not verdict.lossless and "repetition_penalty" in verdict.notes[0]


class FromStates:
    def __init__(self, hidden_states, sampling, vocabulary):
        self.states, self.sampling = hidden_states([2]), sampling
        self.weights = np.random.default_rng(0).normal(0, 0.2, (256, vocabulary))

    def propose(self, text, k, chance):
        q = self.sampling.probs(self.states[len(text) - 2] @ self.weights)
        return [self.choose(q[0], chance)][:k], q[:k]

    def choose(self, q, chance):
        return chance.pick(q)


def test_a_drafter_gets_real_hidden_states():
    greedy = type("Greedy", (FromStates,), {"choose": lambda self, q, chance: int(q.argmax())})
    assert [audit(drafter=drafter)[0].lossless for drafter in (FromStates, greedy)] == [True, False]


def test_a_drafter_of_trees_is_compared_with_plain_decoding():
    class Trees:
        def propose_tree(self, text, k):
            return [text[-3:][:k], [199], [12, 199][:k]]

    (verdict,) = audit(drafter=Trees)
    assert verdict.lossless and "trees" in worded([verdict])
