from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from minispec.audit import wrong
from minispec.audit.empirical import fits, frequencies
from minispec.audit.exact import first_tokens, target_distribution
from minispec.audit.scripted import KINDS, constant, random_pair
from minispec.block import verify_block
from minispec.decode import plain, speculative
from minispec.draft import LookupDrafter, ModelDrafter
from minispec.model.cache import Reader
from minispec.sampling import Chance, Sampling
from minispec.verify import verify
from tests.laws import AS_IS, EXACTLY, SAMPLINGS, exact_error, samples_fit

PROMPT = [0, 1, 2, 0, 0, 2, 1, 1, 0, 2, 2, 1, 2, 0, 1]  # lookup finds most endings in it
TOP_TWO = Sampling(1.0, top_k=2)
GREEDY = Sampling(0.0)

either_rule = pytest.mark.parametrize("rule", [verify, verify_block])


def lookup(draft, sampling):
    return LookupDrafter(draft.vocabulary)


either_drafter = pytest.mark.parametrize("drafter", [ModelDrafter, lookup])


def sequences(target, drafter, sampling, rule=verify, prompt=PROMPT, k=2, length=4):
    """A run of the real loop, and the law that its tokens must have."""

    def run(chance):
        return first_tokens(speculative(target, drafter, prompt, sampling, chance, k, rule), length)

    return run, target_distribution(target, prompt, sampling, length)


@either_rule
@either_drafter
@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
def test_sequences_have_exactly_the_targets_law(sampling, drafter, rule):
    target, draft = random_pair("ordinary", 3, seed=1)
    target.context = len(PROMPT) + 4
    assert exact_error(*sequences(target, drafter(draft, sampling), sampling, rule)) < EXACTLY


@either_rule
@pytest.mark.parametrize("kind", KINDS)
def test_the_law_is_exact_however_p_and_q_stand_to_each_other(kind, rule):
    target, draft = random_pair(kind, 2, seed=2)
    target.context = len(PROMPT) + 5
    assert exact_error(*sequences(target, ModelDrafter(draft, AS_IS), AS_IS, rule, k=3, length=5)) < EXACTLY


@pytest.mark.parametrize("room", [-3, 0, 2, 3])
def test_the_law_is_exact_with_a_draft_whose_context_runs_out(room):
    target, draft = random_pair("ordinary", 2, seed=3)
    drafter = ModelDrafter(replace(draft, context=len(PROMPT) + room), AS_IS)
    assert exact_error(*sequences(target, drafter, AS_IS, length=5)) < EXACTLY


@either_rule
@either_drafter
def test_sampled_sequences_have_the_targets_frequencies(drafter, rule):
    target, draft = random_pair("ordinary", 3, seed=1)
    assert samples_fit(*sequences(target, drafter(draft, TOP_TWO), TOP_TWO, rule), samples=2000)


@pytest.mark.parametrize(
    "drafter, rule",
    [
        (ModelDrafter, wrong.resample_from_p),
        (ModelDrafter, wrong.accept_everything),
        (ModelDrafter, wrong.bonus_from_wrong_row),
        (wrong.UncutDrafter, verify),
    ],
)
def test_a_wrong_version_fails_both_tests_of_sequences(drafter, rule):
    rows = np.array([[1, 0, 0], [0, 0.5, 0.5], [0.9, 0.1, 0]])
    draft = constant([0.35, 0.33, 0.32])
    target = replace(draft, row=lambda text: rows[(len(text) - len(PROMPT)) % 3])
    for version, lossless in [((ModelDrafter, verify), True), ((drafter, rule), False)]:
        run, wanted = sequences(target, version[0](draft, TOP_TWO), TOP_TWO, version[1], k=1, length=3)
        assert (exact_error(run, wanted) < EXACTLY) == lossless
        assert samples_fit(run, wanted, samples=600) == lossless


def test_plain_sequences_have_the_targets_frequencies():
    target, _ = random_pair("ordinary", 3, seed=1)
    seen = frequencies(lambda seed: first_tokens(plain(target, PROMPT, AS_IS, seed), 3), 2000)
    assert fits(seen, target_distribution(target, PROMPT, AS_IS, 3), 2000)


@either_drafter
@pytest.mark.parametrize("k", [1, 3, 50])
@pytest.mark.parametrize("room", [1, 2, 3, 20])
def test_greedy_decoding_gives_plain_tokens_up_to_the_very_end_of_the_context(room, k, drafter):
    target, draft = random_pair("mixed", 3, seed=4)
    target.context = len(PROMPT) + room
    tokens = first_tokens(speculative(target, drafter(draft, GREEDY), PROMPT, GREEDY, Chance(0), k), 99)
    assert tokens == first_tokens(plain(target, PROMPT, GREEDY, seed=0), 99)
    assert len(tokens) == room


def test_the_first_token_waits_for_no_draft():
    first = next(speculative(constant([0, 1]), None, [0], AS_IS, Chance(0)))
    assert (first.tokens, first.origins) == ([1], ["plain"])


def test_a_perfect_draft_yields_k_plus_one_tokens_a_round():
    target, draft = random_pair("equal", 3, seed=0)
    for round_ in islice(speculative(target, ModelDrafter(draft, AS_IS), [0], AS_IS, Chance(0), k=3), 1, 10):
        assert round_.origins == ["accepted", "accepted", "accepted", "bonus"]


def test_a_round_records_why_each_guess_met_its_fate():
    target, draft = random_pair("ordinary", 3, seed=0)
    prompt = [0]
    rounds = list(islice(speculative(target, ModelDrafter(draft, AS_IS), prompt, AS_IS, Chance(0), k=3), 1, 40))
    for round_ in rounds:
        passed = [
            u < round_.p[i, x] / round_.q[i, x] for i, (x, u) in enumerate(zip(round_.guesses, round_.u, strict=False))
        ]
        assert passed == [origin == "accepted" for origin in round_.origins if origin != "bonus"]
        assert round_.tokens[:-1] == round_.guesses[: round_.accepted]
    assert {round_.origins[-1] for round_ in rounds} == {"resampled", "bonus"}
    assert prompt == [0]


def on_the_tiny_pair(tiny, method, sampling, rule):
    prompt = list(tiny.tokenizer.encode("if self.x:\n    return self.x\nif self.y:\n    return"))
    drafter = ModelDrafter(Reader(tiny.draft), sampling)
    if method == "lookup":
        drafter = LookupDrafter(tiny.vocabulary, xp=tiny.ops.xp)
    return sequences(Reader(tiny.target), drafter, sampling, rule, prompt)


@pytest.mark.parametrize("method, rule", [("model", verify), ("model", verify_block), ("lookup", verify)])
def test_the_tiny_pair_and_its_caches_give_exactly_the_targets_law(tuned_tiny, method, rule):
    """Only on the tuned kernels: array code rounds a row's logits differently among other rows."""
    assert exact_error(*on_the_tiny_pair(tuned_tiny, method, TOP_TWO, rule)) < EXACTLY


@pytest.mark.parametrize("rule, lossless", [(verify, True), (wrong.accept_everything, False)])
def test_samples_of_the_tiny_pair_tell_the_labs_rule_from_a_wrong_one(tiny, rule, lossless):
    run, wanted = on_the_tiny_pair(tiny, "model", Sampling(0.8, top_k=2), rule)
    assert samples_fit(run, wanted, samples=200 if lossless else 40) == lossless


@pytest.mark.parametrize("k", [1, 5])
def test_greedy_speculation_on_the_tiny_pair_writes_plain_decodings_text(tiny, k):
    prompt = list(tiny.tokenizer.encode("ROMEO:\n"))
    rounds = speculative(Reader(tiny.target), ModelDrafter(Reader(tiny.draft), GREEDY), prompt, GREEDY, Chance(0), k)
    assert first_tokens(rounds, 40) == first_tokens(plain(Reader(tiny.target), prompt, GREEDY, seed=0), 40)
