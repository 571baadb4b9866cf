from pathlib import Path

import numpy as np
import pytest

from minispec.audit import walk
from minispec.audit.cases import rule_cases
from minispec.audit.run import audit
from minispec.audit.wording import worded
from minispec.auto.tree import Tree
from minispec.common.errors import MinispecError
from minispec.model.cache import Reader

LEARNER = Path(__file__).with_name("learner.py")


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.syspath_prepend(LEARNER.parent)


def verdict_on(kind, name):
    (verdict,) = audit(**{kind: name if ":" in name else f"{LEARNER}:{name}"})
    return verdict


def test_everything_built_in_is_lossless_and_block_verification_yields_most():
    verdicts = {verdict.subject: verdict for verdict in audit()}
    assert len(verdicts) == 8 and all(verdict.lossless for verdict in verdicts.values())
    assert max(verdict.error or 0 for verdict in verdicts.values()) < 1e-10
    token, labs = verdicts["rule token"].tokens_per_round
    assert verdicts["rule block"].tokens_per_round[0] > token == labs


@pytest.mark.parametrize(
    "kind, name",
    [("verifier", name) for name in ["untidy", "rounded"]]
    + [("drafter", name) for name in ["counting", "Counting", "Cautious", "silent", "wide"]],
)
def test_right_code_passes_however_it_is_written(kind, name, capsys):
    verdict = verdict_on(kind, name)
    assert verdict.lossless and "samples" not in verdict.evidence
    assert capsys.readouterr().out == ""


def test_a_rule_that_ignores_the_guesses_is_lossless_and_gains_nothing():
    verdict = verdict_on("verifier", "ignores_guesses")
    assert verdict.lossless
    assert verdict.tokens_per_round[0] == pytest.approx(1) and verdict.tokens_per_round[1] > 1.5


@pytest.mark.parametrize("kind, name", [("verifier", "first_guess_only"), ("drafter", "Fixed")])
def test_code_that_fails_only_with_no_guesses_passes_with_a_warning(kind, name):
    verdict = verdict_on(kind, name)
    assert verdict.lossless and "no guesses" in worded([verdict])


@pytest.mark.parametrize(
    "name, lossless", [("loops_until_it_lands", True), ("slightly_biased_loop", False), ("wasteful_and_wrong", False)]
)
def test_a_rule_with_too_many_branches_is_sampled_and_told_so(name, lossless, monkeypatch):
    monkeypatch.setattr(walk, "DRAWS", 0)
    monkeypatch.setattr(walk, "SAMPLES", 400)
    monkeypatch.setattr("minispec.audit.run.rule_cases", lambda: rule_cases()[:6])
    verdict = verdict_on("verifier", name)
    assert verdict.lossless == lossless and "sampled" in worded([verdict])


@pytest.mark.parametrize(
    "kind, name",
    [("verifier", name) for name in ["too_strict", "greedy_bonus", "wrong_from_the_fourth_guess"]]
    + [("verifier", f"wrong_{when}") for when in ["for_zeros", "for_one_hot_q", "for_equals", "with_no_guesses"]]
    + [("drafter", name) for name in ["Withdrawing", "GreedyLiar", "LiesLater", "minispec.audit.wrong:UncutDrafter"]],
)
def test_a_bias_is_found_wherever_it_hides(kind, name):
    verdict = verdict_on(kind, name)
    assert not verdict.lossless and verdict.error > 1e-3
    assert "should be" in worded([verdict])


def test_a_two_percent_bias_gets_a_counterexample_that_can_be_checked_by_hand():
    example = verdict_on("verifier", "minispec.audit.wrong:accept_too_readily").counterexample
    p, q = example.case.target.row(tuple(example.case.text)), example.q[()]
    overrated = int((q - p).argmax())
    assert (example.case.k, len(p), len(example.law)) == (1, 2, 2)
    assert example.wanted[overrated,] == pytest.approx(p[overrated])
    assert example.law[overrated,] == pytest.approx(1.02 * p[overrated])


@pytest.mark.parametrize(
    "kind, name, told",
    [("verifier", f"uses_{what}", "own randomness") for what in ["random", "numpy", "a_generator"]]
    + [("verifier", f"returns_{what}", "malformed") for what in ["none", "floats", "too_large", "negative"]]
    + [
        ("verifier", "makes_a_generator", "own randomness"),
        ("verifier", "forgets_the_last_token", "malformed"),
        ("verifier", "replaces_the_guesses", "malformed"),
        ("verifier", "reads_u", "only flip"),
        ("verifier", "picks_from_negatives", "none negative"),
        ("verifier", "raises", r"IndexError.*learner.py, line \d+.*guesses = \[0\]"),
        ("verifier", "exits", "SystemExit"),
        ("verifier", "forever", "for ever"),
        ("verifier", "silent", r"must be a function verify\(p, q"),
        ("verifier", "RNG", r"must be a function verify\(p, q"),
        ("verifier", "missing", "defines no `missing`"),
        ("drafter", "Seeded", "own randomness"),
        ("drafter", "Needy", "needs `corpus`"),
        ("drafter", "RNG", "method propose"),
        ("drafter", "Counter", "method propose"),
        ("drafter", "appends_to_text", "changed `text`"),
        ("drafter", "too_many", "at most k"),
        ("drafter", "no_q", r"pair \(guesses, q\)"),
        ("drafter", "flat_q", "shape"),
        ("drafter", "logits_for_q", "sum to 1"),
    ],
)
def test_code_that_breaks_its_signature_is_told_how_in_one_line(kind, name, told):
    with pytest.raises(MinispecError, match=told) as error:
        verdict_on(kind, name)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "source, told",
    [
        ("def verify(:", r"SyntaxError.*mine.py, line 1"),
        ("\nimport not_installed", r"not_installed.*mine.py, line 2"),
        ("raise SystemExit", "SystemExit"),
    ],
)
def test_a_file_that_cannot_be_imported_is_told_why(source, told, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(MinispecError, match=told):
        audit(verifier=f"{tmp_path}/mine:verify")


@pytest.mark.parametrize(
    "verifier, drafter, told",
    [
        ("tokens", None, "one of token, block"),
        (None, "mine.py", "module:name"),
        (":verify", None, "module:name"),
        ("no.such_module:verify", None, "current folder"),
        ("block", "auto", "doesn't apply"),
    ],
)
def test_a_mistake_in_the_call_is_named(verifier, drafter, told):
    with pytest.raises(MinispecError, match=told):
        audit(verifier, drafter)


def test_auto_fails_if_a_guess_can_see_its_siblings(monkeypatch):
    monkeypatch.setattr(Tree, "score", lambda tree, target: target.read(tree.tokens, len(tree.tokens)))
    assert not audit(drafter="auto")[0].lossless


def test_auto_fails_if_the_cache_keeps_the_wrong_path(monkeypatch):
    monkeypatch.setattr(Reader, "keep", lambda reader, start, slots: reader.roll_back(start + len(slots)))
    assert not audit(drafter="auto")[0].lossless


def test_plain_decoding_fails_if_its_noise_is_not_gumbels(monkeypatch):
    monkeypatch.setattr(
        "minispec.sampling.gumbel", lambda seed, position, size: np.random.default_rng([seed, position]).random(size)
    )
    assert not audit(drafter="none")[0].lossless
