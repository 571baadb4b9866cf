import json
import signal
import weakref

import pytest

import minispec
from minispec.head import train, workers
from minispec.head.learner import Learner, Muon
from tests.support import TINY_DRAFT, chat_model

pytestmark = pytest.mark.slow


@pytest.fixture
def train_head(cli, tmp_path, monkeypatch):
    """It presses Ctrl-C after so many steps, and gives the curve."""
    monkeypatch.setattr(train, "POINTS", 10**6)
    monkeypatch.setattr("minispec.head.texts.LENGTH", 32)
    monkeypatch.setattr("minispec.head.texts.LONGEST_QUESTION", 4)
    step = Muon.step

    def run(*flags, steps=2, target=TINY_DRAFT):
        def interrupted(optimiser, *arguments):
            step(optimiser, *arguments)
            if optimiser._steps == steps:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(Muon, "step", interrupted)
        done = cli(
            "train-head", "--target", target, "--out", tmp_path / "head", "--backend", "numpy", "--threads", 1, *flags
        )
        assert done.status == 0, done.err
        return json.loads((tmp_path / "head/training.json").read_text())["curve"]

    return run


def test_ctrl_c_leaves_a_head_that_works_and_a_rerun_goes_on_from_it(train_head, tmp_path):
    first = train_head(steps=40)
    engine = minispec.load(target=TINY_DRAFT, draft=tmp_path / "head", backend="numpy")
    ours, plain = (engine.generate("ROMEO:", drafter=name, max_tokens=40) for name in ("model", "none"))
    assert ours.tokens == plain.tokens and ours.stats.accepted > 0
    assert {path.name for path in (tmp_path / "head").iterdir()} == set(train.FILES)

    second = train_head(steps=1)
    assert second[: len(first)] == first and second[-1]["trained"] > first[-1]["trained"]
    assert second[-1]["alpha"][0] > 0.9 * first[-1]["alpha"][0] > 0.35


@pytest.mark.parametrize("source", ["chat", "prompts", "text"])
def test_each_source_of_texts_trains(train_head, tmp_path, source):
    (tmp_path / "prompts").write_text('{"prompt": "ROMEO:"}\n{"prompt": "def f("}\n')
    (tmp_path / "text").write_text("To be, or not to be: that is the question.\r\n" * 40, encoding="utf-8-sig")
    flags = () if source == "chat" else (f"--{source}", tmp_path / source)
    assert train_head(*flags, target=chat_model(tmp_path / "chat", TINY_DRAFT))[-1]["alpha"][0] > 0


def test_a_reduced_vocabulary_has_a_q_of_exactly_zero_outside_it(train_head, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "DRAFT_VOCABULARY", 300)
    train_head()
    engine = minispec.load(target=TINY_DRAFT, draft=tmp_path / "head", backend="numpy")
    *_, last = engine.rounds("ROMEO:", k=3, temperature=1, max_tokens=4)
    assert (last.q > 0).sum(axis=1).tolist() == [300] * 3 and last.q.sum(axis=1) == pytest.approx(1)


def test_the_hidden_states_that_are_kept_stay_within_their_limit(train_head, monkeypatch):
    monkeypatch.setattr(workers, "TEXT_BYTES", 200_000)
    monkeypatch.setattr(workers, "CACHE_BYTES", 0)
    monkeypatch.setattr(workers, "LEARNING_TIME", 0)
    written, write = [], workers.write

    def watched(*arguments):
        assert sum(array.nbytes for each in written if (array := each()) is not None) <= workers.TEXT_BYTES
        texts, usage = write(*arguments)
        assert all(text.hidden_states.flags.owndata for text in texts)
        written.extend(weakref.ref(text.hidden_states) for text in texts)
        return texts, usage

    monkeypatch.setattr(workers, "write", watched)
    train_head(steps=12)
    assert len(written) == 48 and written[0]() is None


def test_no_point_is_repeated_when_time_runs_out_while_the_head_is_measured(train_head, monkeypatch):
    measure = Learner.measure

    def for_an_hour(learner, texts):
        monkeypatch.setattr(workers.Schedule, "minutes_spent", lambda _: 60)
        return measure(learner, texts)

    monkeypatch.setattr(Learner, "measure", for_an_hour)
    assert len(train_head(steps=None)) == 1


@pytest.mark.parametrize("name", train.FILES)
def test_someone_elses_files_are_left_alone(cli, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    status, _, err = cli("train-head", "--target", TINY_DRAFT, "--out", tmp_path)
    assert status == 2 and "wasn't written by minispec" in err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, '{"mine": 1}')]
