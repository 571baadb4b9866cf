"""A head as a draft, on each backend."""

import numpy as np
import pytest

from minispec import Engine
from minispec.audit.run import audit
from minispec.engine.pair import Pair, names
from minispec.head.draft import HeadDraft
from minispec.model.cache import Reader
from minispec.sampling import softmax
from tests.support import favourable_engine, host

PROMPT = "def area(self, width, height):\n    return width * height\n\ndef"


def test_greedy_it_gives_plain_decodings_text_in_fewer_passes(headed):
    engine = Engine(headed)
    ours, plain = (engine.generate(PROMPT, drafter=name, k=3, max_tokens=24) for name in ("model", "none"))
    assert ours.tokens == plain.tokens and ours.stats.rounds < 16


def test_auto_grows_trees_from_it_and_gives_plain_decodings_text(headed):
    options = {"temperature": 0.9, "min_p": 0.02, "repetition_penalty": 1.1, "seed": 4, "max_tokens": 48}
    ours = favourable_engine(headed).generate(PROMPT, **options)
    assert ours.tokens == Engine(headed).generate(PROMPT, drafter="none", **options).tokens
    assert ours.stats.accepted_from["draft"] > 0 and ours.stats.accepted_from["runner_up"] > 0


def test_after_any_rollback_it_says_what_a_fresh_one_would(headed):
    def pair():
        return (target := Reader(headed.target)), HeadDraft(headed.draft, target)

    rng, text, (target, draft) = np.random.default_rng(0), [5, 6, 7], pair()
    for _ in range(6):
        (fresh_target, fresh), guesses = pair(), rng.integers(2048, size=3).tolist()
        target.score(text[:-1])
        fresh_target.score(text[:-1])
        for path in ([], guesses[:1], [9], guesses):  # as in a tree
            assert host(draft.score(text + path)) == pytest.approx(host(fresh.score(text + path)), abs=2e-3)
        target.score(text + guesses, 4)
        text = [*text, *guesses[: rng.integers(4)], 11]


def test_the_bundled_head_is_a_better_draft_than_the_bundled_model():
    head, tiny = (Pair(*names(name), "numpy") for name in ("head", "tiny"))
    text = Engine(tiny).generate("ROMEO:", drafter="none", temperature=1, seed=0, ignore_eos=True).tokens
    target = Reader(head.target)
    drafts, p = (HeadDraft(head.draft, target), Reader(tiny.draft)), softmax(target.score(text, 200))
    with_head, with_model = (np.minimum(p, softmax(draft.score(text, 200))).sum(axis=1).mean() for draft in drafts)
    assert with_head > with_model + 0.02


@pytest.mark.slow
@pytest.mark.parametrize("drafter", ["model", "auto"])
def test_the_audit_passes_it(drafter):
    (verdict,) = audit(drafter=drafter, pair=Pair(*names("head"), "numpy"))
    assert verdict.lossless and "guesses of real rounds" in verdict.evidence


@pytest.mark.slow
@pytest.mark.parametrize("command", [("bench",), ("demo",), ("explore", "--out", "a.html"), ("lab", "--quick")])
def test_every_command_takes_it(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert cli(*command, "--pair", "head", "--backend", "numpy", "--max-tokens", 8).status == 0
