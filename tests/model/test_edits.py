"""An edited transformer gives on every backend what it gives on numpy."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from minispec import MinispecError
from minispec.model import storage, transformer
from minispec.model.cache import Reader
from minispec.model.transformer import Transformer
from minispec.model.weights import build
from minispec.ops import edits
from minispec.ops.arrays import ArrayOps
from minispec.ops.backend import Ops
from tests.support import awkward_config, host, random_model, random_tensors

TEXT = list(range(30))
FEATURES = {"head_norm": True, "biased": ("q", "k", "v"), "without_rope": frozenset({1})}
IN_THE_LOOP = "            x = x + self.feed_forward("
IN_ATTENTION = "        return ops.linear(ops.attention("


@pytest.fixture(scope="module")
def models(tuned_ops):
    return random_model(tuned_ops, **FEATURES), random_model(Ops(), **FEATURES)


@pytest.fixture
def edited(tmp_path):
    """A model's weights in the class of a copy of transformer.py, with a line put before another."""
    storage._say_that_it_runs_eagerly.cache_clear()

    def edit(model, line, before=IN_THE_LOOP):
        source, indent = Path(transformer.__file__).read_text(encoding="utf-8"), before[: -len(before.lstrip())]
        assert before in source
        (tmp_path / "mine.py").write_text(source.replace(before, f"{indent}{line}\n{before}"), encoding="utf-8")
        spec = importlib.util.spec_from_file_location("mine", tmp_path / "mine.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.Transformer(**vars(model))

    return edit


def logits(model):
    """Of a prefill, and then of two steps of the same shape."""
    reader = Reader(model)
    return np.concatenate([host(reader.score(TEXT[:end], 2)) for end in (26, 28, 30)])


@pytest.mark.parametrize(
    ("line", "before"),
    [
        ("x = x * 1.5", IN_THE_LOOP),
        ("x *= 0.5", IN_THE_LOOP),
        ("x[:, ::2] = 0", IN_THE_LOOP),
        ("x = np.tanh(x) + np.linspace(0, 1, x.shape[1])", IN_THE_LOOP),
        ("x = np.asfortranarray(x)[:, ::-1]", IN_THE_LOOP),
        ("x = -x if x[-1, 0] > 0 and rows.tokens[-1] > 26 else x", IN_THE_LOOP),
        ("x = x + self.embedding.weight[3] + x @ layer.k.weight.T @ layer.v.weight", IN_THE_LOOP),
        ("x = x + ops.embed(self.embedding, [[-1]])[0]", IN_THE_LOOP),
        ("kv.values[0, :5] = 0", IN_ATTENTION),
        ("x *= 2; q = q + ops.linear(x, layer.q).reshape(by_head)", IN_ATTENTION),
    ],
)
def test_any_array_code_gives_what_it_gives_on_numpy(models, edited, caplog, line, before):
    tuned, plain = (logits(edited(model, line, before)) for model in models)
    np.testing.assert_allclose(tuned, plain, atol=1e-3)
    assert np.abs(tuned - logits(models[0])).max() > 0.01
    assert len(caplog.messages) == 1 and "eagerly" in caplog.messages[0]


def test_a_print_shows_real_numbers_in_every_pass(models, edited, capsys):
    printed = []
    for model in models:
        logits(edited(model, "print(float(x[-1, 0]))"))
        printed.append([float(line) for line in capsys.readouterr().out.split()])
    assert len(printed[0]) == 3 * 2
    np.testing.assert_allclose(*printed, atol=1e-3)


def test_a_comment_is_no_edit(models, edited, caplog):
    assert np.array_equal(logits(edited(models[0], "# my notes")), logits(models[0]))
    assert caplog.messages == []


def test_the_fused_pass_is_the_textbooks(models):
    np.testing.assert_allclose(*map(logits, models), atol=2e-4)


@pytest.mark.parametrize(
    ("cls", "method", "patch"),
    [
        (Transformer, "feed_forward", lambda self, x, layer: 0.1 * x),
        (ArrayOps, "rope", lambda self, x, rows: x),
        (ArrayOps, "linear", lambda self, x, matrix: 0.5 * x @ matrix.weight.T),
    ],
)
def test_a_patch_takes_effect_in_a_reader_that_has_already_run(models, monkeypatch, cls, method, patch):
    reader = Reader(models[0])
    before = host(reader.score(TEXT))
    with monkeypatch.context() as patched:
        patched.setattr(cls, method, patch)
        np.testing.assert_allclose(host(reader.score(TEXT)), Reader(models[1]).score(TEXT), atol=1e-3)
    assert np.array_equal(host(reader.score(TEXT)), before)


def test_matrices_that_were_swapped_are_used_as_given(models):
    swapped = [replace(model, layers=[replace(a, gate=a.up, up=a.gate) for a in model.layers]) for model in models]
    np.testing.assert_allclose(*map(logits, swapped), atol=1e-3)


def test_the_fingerprints_are_those_of_the_code_that_the_kernels_match():
    """After an edit of your own this fails, as it should. If you changed the kernels to match, copy the new table."""
    for cls, known in ((Transformer, edits.TRANSFORMER), (Ops, edits.ARRAY_CODE)):
        assert {method: edits.fingerprint(cls, method) for method in known} == known


def test_a_nan_in_the_embedding_of_a_prompts_token_is_an_error(ops):
    config = awkward_config()
    tensors = random_tensors(config)
    tensors["model.embed_tokens.weight"][7, 3] = np.nan
    reader = Reader(build(config, tensors.__getitem__, ops, config.vocabulary))
    with pytest.raises(MinispecError, match="NaN"):
        reader.score([1, 7, 2, 3])
    assert np.isfinite(host(reader.score([1, 2]))).all()
