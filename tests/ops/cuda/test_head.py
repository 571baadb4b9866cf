"""A head, its training and the rules on logits, on a GPU or its emulation. The models are small enough for that."""

import numpy as np
import pytest

from minispec import Engine
from minispec.engine.pair import Pair
from minispec.head import train, workers
from minispec.head.texts import Source
from tests.support import favourable_engine, random_checkpoint

SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 8, "num_hidden_layers": 2}


@pytest.mark.kernels
def test_a_head_trains_there_as_in_numpy_and_then_drafts_with_the_new_options(tmp_path, monkeypatch, backend):
    target, source = str(random_checkpoint(tmp_path / "target", **SMALL)), Source([[5], [6, 7]], set(), length=5)
    monkeypatch.setattr(train, "HELD_OUT", 2)
    monkeypatch.setattr(train, "DRAFT_VOCABULARY", 64)
    monkeypatch.setattr(workers, "CACHE_BYTES", 0)
    monkeypatch.setattr(workers, "BATCH", 2)

    def trained(backend, folder):
        pair = Pair(target, None, backend)
        *_, last = train.Training(pair.target_files, tmp_path / folder).run(pair.target, source, source, 1e-9, 1)
        return last.alpha

    assert trained(backend, "head") == pytest.approx(trained("numpy", "other"), abs=0.003)

    options = {"max_tokens": 5, "temperature": 0.8, "min_p": 0.01, "repetition_penalty": 1.3, "logprobs": 2, "seed": 0}
    pair = Pair(target, str(tmp_path / "head"), backend)
    expected = Engine(Pair(target, None, "numpy")).generate([5, 6, 5], drafter="none", **options)
    found = favourable_engine(pair).generate([5, 6, 5], **options)
    assert found.tokens == expected.tokens and found.stats.drafted > 0
    assert np.allclose(*([token.logprob for token in each.logprobs] for each in (found, expected)), atol=1e-3)
    assert Engine(pair).generate([5, 6, 5], k=2, **options).stats.drafted > 0
