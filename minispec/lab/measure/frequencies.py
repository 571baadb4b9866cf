"""Losslessness, counted: run a rule thousands of times on the models' real p and q at one position."""

from collections import Counter
from dataclasses import replace

import numpy as np

from minispec.audit.wrong import resample_from_p
from minispec.engine.api import Engine
from minispec.lab.measure.plan import Plan
from minispec.lab.results import Frequencies
from minispec.model.cache import Reader
from minispec.sampling import Chance, Probs, Sampling
from minispec.verify import Verifier, verify

POSITIONS = 16  # of one text, among which one is chosen
SHOWN = 7  # tokens counted singly; the rest are counted together


def count_frequencies(engine: Engine, plan: Plan) -> Frequencies:
    temperature = plan.options.temperature or 1.0  # greedy decoding has no frequencies to show
    text, p, q = _revealing_position(engine, plan, temperature)
    rows = np.stack([p, p])  # the second row decides only the bonus token, which isn't counted
    chance = Chance(plan.seed)
    rules: dict[str, Verifier] = {"lab": verify, "wrong": resample_from_p}
    if plan.own_rule is not None:
        rules[plan.own_rule] = plan.rules[plan.own_rule]
    drawn: dict[str, Counter[int]] = {name: Counter() for name in (*rules, "draft")}
    for _ in range(plan.size.draws):
        guess = chance.pick(q)
        drawn["draft"][guess] += 1
        for name, rule in rules.items():
            drawn[name][rule(rows, q[None], [guess], chance)[0]] += 1

    likeliest = [token for token in np.argsort(-np.maximum(p, q))[:SHOWN].tolist() if p[token] + q[token] > 0]
    shown = sorted(likeliest, key=lambda token: -float(p[token]))

    def with_rest(values: list, total: float) -> list:
        return [*values, max(0, total - sum(values))]

    decode = engine.pair.tokenizer.decode
    return Frequencies(
        context=decode(text),
        temperature=temperature,
        tokens=[decode([token]) for token in shown],
        p=with_rest(p[shown].tolist(), 1),
        q=with_rest(q[shown].tolist(), 1),
        counts={name: with_rest([seen[token] for token in shown], plan.size.draws) for name, seen in drawn.items()},
    )


def _revealing_position(engine: Engine, plan: Plan, temperature: float) -> tuple[list[int], Probs, Probs]:
    """A text, and p and q after it, where a wrong resample matters: if p = q, any rule is lossless."""
    options = replace(plan.options, drafter="none", temperature=temperature, seed=plan.seed + 1, max_tokens=POSITIONS)
    completion = engine.generate(*plan.prompts[0].request(options))
    text, n = completion.prompt_tokens + completion.tokens[:-1], len(completion.tokens)
    sampling = Sampling(temperature, options.top_k, options.top_p)
    p, q = (sampling.probs(Reader(model).score(text, n)) for model in (engine.pair.target, engine.pair.draft))
    overlap = np.minimum(p, q)
    bias = overlap - overlap.sum(axis=1, keepdims=True) * p  # what resampling from p adds to each token
    best = int(np.abs(bias).max(axis=1).argmax())
    return text[: len(completion.prompt_tokens) + best], p[best], q[best]
