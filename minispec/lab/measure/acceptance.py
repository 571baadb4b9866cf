"""The untimed runs behind the heat map: which guesses stay, by task, draft position and temperature."""

from dataclasses import replace
from statistics import mean

from minispec.decode import Round
from minispec.engine.api import Engine
from minispec.lab.measure.plan import Plan
from minispec.lab.results import Sample
from minispec.sampling import Chance
from minispec.verify import Verifier

REPLAYS = 8  # of each round through each rule: comparing rules on the same guesses takes no further pass


def sample_text(engine: Engine, plan: Plan, number: int, temperature: float) -> Sample:
    """Complete the plan's prompt `number`. The caches aren't cleared, so a prompt is read only once."""
    entry, seed, rules = plan.prompts[number], plan.seed + number, plan.rules
    options = replace(
        plan.options, drafter="model", k=plan.k, temperature=temperature, seed=seed, max_tokens=plan.size.untimed_tokens
    )
    sample = Sample(
        task=entry.task,
        prompt=entry.text,
        temperature=temperature,
        tokens=[],
        examined=[0] * plan.k,
        accepted=[0] * plan.k,
        rounds=0,
        replayed=dict.fromkeys(rules, 0.0),
    )
    chance = Chance(seed + len(plan.prompts))  # no text is drawn with this seed
    with engine.start(engine.request(*entry.request(options))) as generation:
        for step in generation:
            for position, token in enumerate(step.tokens):
                sample["tokens"].append((token.text, token.origin))
                if token.origin in ("accepted", "resampled"):
                    sample["examined"][position] += 1
                    sample["accepted"][position] += token.origin == "accepted"
            if step.round.guesses:
                sample["rounds"] += 1
                for name, rule in rules.items():
                    sample["replayed"][name] += _replay(step.round, rule, chance)
    return sample


def _replay(round_: Round, rule: Verifier, chance: Chance) -> float:
    assert round_.p is not None and round_.q is not None
    return mean(len(rule(round_.p, round_.q, round_.guesses, chance)) for _ in range(REPLAYS))
