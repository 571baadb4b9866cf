"""Speculation leaves no trace in the output: draw many tokens, count them, and compare with the target.

Counts are noisy, so each test allows a tolerance. By Hoeffding's inequality, a frequency among n draws strays
further than `tolerance(n)` from its probability at most once in 1 / FALSE_ALARM tries. This file compares fewer than
1,000 frequencies, so right code fails it less than once in 10,000 runs.
"""

from collections import Counter
from functools import cache
from itertools import chain, islice, product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from minispec import MinispecError
from minispec.audit.wrong import accept_everything, bonus_from_wrong_row, resample_from_p
from minispec.decode import speculative
from minispec.draft import ModelDrafter
from minispec.engine.pair import Pair, names
from minispec.model.cache import Reader
from minispec.sampling import Chance, Sampling
from minispec.verify import verify

FALSE_ALARM = 1e-7
DRAWS = 50_000  # the tolerance is then 0.013, so a bias of 0.02 stands out

weights = st.lists(st.integers(0, 9), min_size=4, max_size=4).filter(any)
distributions = weights.map(lambda row: np.array(row) / sum(row))


def tolerance(n):
    return np.sqrt(np.log(2 / FALSE_ALARM) / (2 * n))


def follows(draws, probabilities):
    """Whether each outcome came up about as often as it should, and an impossible one never."""
    counts, n = Counter(draws), len(draws)
    close = all(abs(counts[x] / n - wanted) <= tolerance(n) for x, wanted in probabilities.items())
    return close and all(probabilities.get(x, 0) > 0 for x in counts)


def rounds(rule, p, q, xp=np):
    """The tokens of round after round, each with new guesses. `p` is [K + 1, vocabulary], `q` is [K, vocabulary]."""
    draft, chance = np.random.default_rng(0), Chance(1)
    arrays = xp.asarray(p), xp.asarray(q)
    while True:
        for guesses in np.stack([draft.choice(len(row), DRAWS, p=row) for row in q], axis=1).tolist():
            yield rule(*arrays, guesses, chance)


def resamples_follow_the_residual(rule, p, q, k, xp=np):
    """Here p and q are single rows, the same at every position. A round of up to K tokens ends in a resampled one."""
    resampled = (tokens[-1] for tokens in rounds(rule, [p] * (k + 1), [q] * k, xp) if len(tokens) <= k)
    excess = np.maximum(p - q, 0)
    return follows(list(islice(resampled, DRAWS)), dict(enumerate(excess / excess.sum())))


def output_follows_p(rule, p, q, xp=np):
    """Accepted, resampled or bonus: whatever comes out at position i must be a draw from p[i]."""
    outputs = list(islice(rounds(rule, p, q, xp), DRAWS))
    by_position = [[tokens[i] for tokens in outputs if len(tokens) > i] for i in range(len(p))]
    return all(follows(draws, dict(enumerate(row))) for draws, row in zip(by_position, p, strict=True) if draws)


def loop_follows_the_target(rule, pair, texts):
    """The first three tokens of many texts: one from the prefill, and two from speculation."""
    target, draft, sampling = remembering(pair.target), remembering(pair.draft), Sampling(1.0, top_k=2)
    prompt, chance = list(pair.tokenizer.encode("ROMEO:\nI will")), Chance(0)

    wanted = {(): 1.0}  # the probability of a text is the product of the target's p along it
    for _ in range(3):
        p = {text: sampling.probs(target.score([*prompt, *text])[0]).tolist() for text in wanted}
        steps = product(wanted, range(target.vocabulary))
        wanted = {(*text, x): wanted[text] * p[text][x] for text, x in steps if p[text][x] > 0}

    loops = (
        speculative(target, ModelDrafter(draft, sampling), prompt, sampling, chance, 2, rule) for _ in range(texts)
    )
    return follows([tuple(islice(chain.from_iterable(each.tokens for each in loop), 3)) for loop in loops], wanted)


def remembering(transformer):
    """The same few texts come up again and again, so the model scores each only once."""
    reader = Reader(transformer)
    score = cache(lambda text, n: reader.score(list(text), n).copy())
    sizes = {"context": reader.context, "vocabulary": reader.vocabulary}
    return SimpleNamespace(score=lambda text, n=1: score(tuple(text), n), **sizes)


@pytest.fixture(scope="module", params=["numpy", "cupy"])
def pair(request):
    try:
        return Pair(*names("tiny"), request.param)
    except MinispecError as no_card:
        if request.param == "numpy":
            raise
        pytest.skip(str(no_card))


@settings(max_examples=5)
@given(p=distributions, q=distributions, k=st.integers(1, 4))
def test_resampled_tokens_follow_the_residual(pair, p, q, k):
    assume(np.minimum(p, q).sum() ** k < 0.6)  # or we would wait long for rejections
    assert resamples_follow_the_residual(verify, p, q, k, pair.ops.xp)


@settings(max_examples=6)
@given(rows=st.lists(st.tuples(distributions, distributions), min_size=2, max_size=5))
def test_the_output_follows_p(pair, rows):
    p, q = zip(*rows, strict=True)
    assert output_follows_p(verify, p, q[:-1], pair.ops.xp)


def test_the_real_loop_on_the_tiny_pair_follows_the_target(pair):
    assert loop_follows_the_target(verify, pair, texts=4000)
    assert not loop_follows_the_target(accept_everything, pair, texts=400)


P, Q = np.array([[0.5, 0.4, 0.1], [0.1, 0.1, 0.8]]), np.array([[0.1, 0.3, 0.6]])


def biased(p, q, guesses, chance):
    """Accepts token 2 with probability 0.12 / 0.6 in place of 0.1 / 0.6, so it comes out 0.02 too often."""
    return verify(p + [[-0.01, -0.01, 0.02], [0, 0, 0]], q, guesses, chance)


@pytest.mark.parametrize("rule", [accept_everything, resample_from_p, bonus_from_wrong_row, biased])
def test_a_wrong_rule_is_caught_in_the_output(rule):
    assert not output_follows_p(rule, P, Q)


def test_a_wrong_resample_is_caught_by_itself():
    assert not resamples_follow_the_residual(resample_from_p, P[0], Q[0], k=2)
