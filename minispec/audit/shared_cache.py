"""A self-draft writes to the target's own KV cache. If the target ever reads what it wrote there, p is wrong."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from minispec.audit.cases import PLAIN, Case
from minispec.audit.guard import CheckedDrafter, CheckedRule
from minispec.audit.load import Maker
from minispec.audit.scripted import random_transformer, table_of
from minispec.decode import speculative
from minispec.model.cache import Reader
from minispec.sampling import Chance

VOCABULARY, K, ROUNDS = 1024, 3, 24


def spoilt_cache(rule: Callable[..., Any], maker: Maker) -> str:
    """Run the real loop on a real cache, and say where p first differs from that of a target with a fresh one."""
    models = [random_transformer(np.full(VOCABULARY, 1 / VOCABULARY), seed, spread=2.0) for seed in range(2)]
    text, target = [1, 2, 3] * 3, Reader(models[0])
    case = Case(table_of(models[0]), table_of(models[1]), text, K, transformers=(models[0], models[1]))
    drafter = CheckedDrafter(maker.make(case, target), VOCABULARY)

    rounds = speculative(target, drafter, text, PLAIN, Chance(0), K, CheckedRule(rule))
    for number, round_ in enumerate(islice(rounds, ROUNDS)):
        if round_.p is not None:  # the prefill has none
            wanted = PLAIN.probs(Reader(models[0]).score(text + round_.guesses, len(round_.p)))
            if not np.allclose(round_.p, wanted, rtol=1e-3):
                return f"In round {number}, p wasn't the target's: its KV cache held something other than the text."
        text = text + round_.tokens
    return ""
