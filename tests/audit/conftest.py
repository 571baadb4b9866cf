from pathlib import Path

import pytest

from minispec.audit import cases, loop, real_rounds, rule_output
from minispec.audit.run import audit

LEARNER = Path(__file__).with_name("learner.py")


@pytest.fixture
def verdict_on(monkeypatch):
    """Audit an object, a `module:name`, or a name in learner.py."""
    monkeypatch.syspath_prepend(LEARNER.parent)

    def run(kind, spec):
        (verdict,) = audit(**{kind: f"{LEARNER}:{spec}" if isinstance(spec, str) and ":" not in spec else spec})
        return verdict

    return run


@pytest.fixture
def few_small_cases(monkeypatch):
    """The first few, and the one with no guesses."""
    monkeypatch.setattr(loop, "rule_cases", lambda *how: [cases.rule_cases(*how)[i] for i in (0, 1, 4, 5, -1)])
    monkeypatch.setattr(loop, "drafter_cases", lambda *how: [cases.drafter_cases(*how)[i] for i in (0, 1, -1)])


@pytest.fixture
def no_tails(monkeypatch):
    monkeypatch.setattr(loop, "rule_tails", lambda *how: [])
    monkeypatch.setattr(loop, "drafter_tails", lambda *how: [])


@pytest.fixture(autouse=True)
def few_real_rounds(request, monkeypatch):
    """test_real_rounds.py runs them all."""
    if request.path.name != "test_real_rounds.py":
        monkeypatch.setattr(real_rounds, "SETTINGS", real_rounds.SETTINGS[:1])
        monkeypatch.setattr(real_rounds, "TOKENS", 2)
        monkeypatch.setattr(rule_output, "SECONDS", 0.02)
