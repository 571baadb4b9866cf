"""Real rounds of a real pair, through the engine. They show what no list of small cases foresees.

Three general facts make decoding lossless, and each is checked over many settings and a long run:

1. Each p is the target's own for that row's history, whatever the drafter did to a cache or a hidden state.
2. Each guess was drawn from the q that was reported for it.
3. Given p and q, the rule's output at every position is p. See rule_output.py.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import thread_time
from typing import Any

import numpy as np

from minispec.audit.empirical import fits
from minispec.audit.guard import GuardedDrafter, called
from minispec.audit.load import copier
from minispec.audit.spot_check import Recorder
from minispec.audit.watchdog import time_limited
from minispec.decode import Round
from minispec.engine.api import Engine
from minispec.engine.generation import Generation
from minispec.engine.methods import Spec, find_drafter
from minispec.engine.options import Options
from minispec.engine.pair import Pair
from minispec.model.cache import Reader
from minispec.model.logit_rules import Span
from minispec.sampling import Chance, Probs

PROMPTS = (
    "ROMEO:\nWhat light is that? What light is",
    "def area(width, height):\n    return width * height\n\ndef area(",
)
SETTINGS = (
    Options(k=3, temperature=1.0),  # this run is ten times as long as the others
    Options(k=8, temperature=0.7),
    Options(k=5, temperature=0.3),
    Options(k=12, temperature=1.0, repetition_penalty=1.3),
    Options(k=2, temperature=0.1),
    Options(k=4, temperature=2.0),
    Options(k=6, temperature=0.8, top_k=40),
    Options(k=3, temperature=1.2, top_p=0.9),
    Options(k=4, temperature=0.5, min_p=0.05),
    Options(k=1, temperature=0.5, top_k=200, top_p=0.95, repetition_penalty=0.8),
    Options(k=5, repetition_penalty=1.2),
)
TOKENS = 32  # of a short run
SECONDS = 0.02  # of CPU time for each token of a run, after which a slow drafter or a large model ends it early


def _settings() -> Iterator[tuple[str, Options]]:
    for seed, options in enumerate(SETTINGS):
        tokens = TOKENS * (10 if options is SETTINGS[0] else 1)
        yield PROMPTS[seed % 2], replace(options, seed=seed, max_tokens=tokens, ignore_eos=True)


def spelt(options: Options) -> str:
    names = "k", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"
    return ", ".join(f"{name} {getattr(options, name)}" for name in names if getattr(options, name) is not None)


def _rounds(generation: Generation) -> Iterator[Round]:
    next(generation)  # the prefill
    end = thread_time() + SECONDS * generation.request.options.max_tokens
    for number, step in enumerate(generation):
        yield step.round
        if number >= 3 and thread_time() > end:
            return


def sample_rounds(pair: Pair) -> list[tuple[Options, Round]]:
    """One round from each setting, under the lab's drafter and rule."""
    engine, found = Engine(pair), []
    for prompt, options in _settings():
        rounds = engine.rounds(prompt, options, drafter="model" if pair.draft_name else "self")
        found.append((options, [next(rounds) for _ in range(3)][-1]))
    return found


class _Spy:
    """A drafter whose draws are noted."""

    def __init__(self, drafter: Any, vocabulary: int, likelihoods: list[float]) -> None:
        self._drafter, self._likelihoods = GuardedDrafter(drafter, vocabulary), likelihoods

    def propose(self, text: list[int], k: int, chance: Chance) -> tuple[list[int], Probs]:
        recorder = Recorder(seed=len(self._likelihoods))
        proposed = self._drafter.propose(text, k, recorder)
        self._likelihoods.append(recorder.probability)
        return proposed

    def observe(self, round_: Round) -> None:
        self._drafter.observe(round_)


def check_drafter(engine: Engine, spec: Spec) -> tuple[int, str]:
    """Facts 1 and 2. Returns the number of guesses that were checked, and what is wrong, if anything."""
    constructor, likelihoods = find_drafter(spec), list[float]()
    quarters: Counter[int] = Counter()
    guesses, rng = 0, np.random.default_rng(0)

    @functools.wraps(constructor, updated=())  # so the engine sees which parameters it asks for
    def spied(**arguments: Any) -> _Spy:
        drafter = called(functools.partial(constructor, **arguments))
        copy = None if arguments else copier(drafter)  # a ready-made drafter is left as it was
        return _Spy(copy() if copy else drafter, engine.pair.vocabulary, likelihoods)

    for prompt, options in _settings():
        with engine.start(engine.request(prompt, options, drafter=spied)) as generation:
            is_the_targets = _reference(engine, generation)
            for round_ in _rounds(generation):
                assert round_.p is not None and round_.q is not None
                guesses += len(round_.guesses)
                if not is_the_targets(round_):
                    fault = "p wasn't the target's: its KV cache or a rule on logits saw something other than the text"
                    return guesses, f"With {spelt(options)}, {fault}."
                if round_.p.max(axis=1).min() == 1:  # a certain p comes out whatever q is said to be
                    continue
                # The draws that were made are one way to these guesses, and can't be likelier than all ways together.
                promised = np.prod([q[x] for q, x in zip(round_.q, round_.guesses, strict=True)])
                if likelihoods[-1] > promised * (1 + 1e-4):
                    return guesses, (
                        f"With {spelt(options)}, it guessed {round_.guesses} with probability {likelihoods[-1]:.4g} "
                        f"or more, but its q says {promised:.4g}. q must be the distribution that chance was given."
                    )
                quarters.update(_quarter(q, x, rng) for q, x in zip(round_.q, round_.guesses, strict=True))
    count = quarters.total()
    if count and not fits({key: n / count for key, n in quarters.items()}, dict.fromkeys(range(4), 0.25), count):
        shares = ", ".join(f"{quarters[key] / count:.0%}" for key in range(4))
        return guesses, f"Its guesses fell {shares} in the four quarters of the q that it reported, likeliest first."
    return guesses, ""


def _quarter(q: Probs, x: int, rng: np.random.Generator) -> int:
    """Where x lies in q's mass. If x was drawn from q, each quarter is as likely as any other."""
    return min(3, int(4 * (q[q > q[x]].sum() + rng.random() * q[q == q[x]].sum())))


def _reference(engine: Engine, generation: Generation) -> Callable[[Round], bool]:
    """Compares the round that has just ended with a target that has a cache of its own, and one row at a time."""
    request, reader = generation.request, Reader(engine.pair.target)
    rules, span = engine.pair.rules(request.options), Span(len(request.tokens), request.end, engine.pair.config.eos)
    text: list[int] = []

    def is_the_targets(round_: Round) -> bool:
        text[:] = text or [*request.tokens, generation.tokens[0].id]
        logits = reader.score(text + round_.guesses, len(round_.guesses) + 1).copy()
        for i, row in enumerate(logits):
            rules.apply(row, np.array(text + round_.guesses[:i]), span)
        text.extend(round_.tokens)
        return round_.logits is not None and np.allclose(round_.logits, logits, atol=2e-3)

    return is_the_targets


def check_trees(engine: Engine, spec: Spec) -> tuple[int, str]:
    """For a method that draws by position, as plain decoding does. The result is like `check_drafter`'s."""
    guesses = 0
    for prompt, options in _settings():
        with engine.start(engine.request(prompt, options, drafter=spec)) as generation:
            rounds = _rounds(generation)
            while round_ := time_limited(next, rounds, None):
                guesses += round_.drafted
            tokens = [token.id for token in generation.tokens]
        engine.forget()
        if tokens != engine.generate(prompt, options, drafter="none", max_tokens=len(tokens)).tokens:
            return guesses, f"With {spelt(options)} and seed {options.seed}, the text wasn't plain decoding's."
    return guesses, ""
