"""What a run of the lab will measure. Its work is bounded, however many prompts there are and however long."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate, cycle, islice, zip_longest
from pathlib import Path

from minispec.engine.checked import CheckedRule
from minispec.engine.methods import RULES, find_rule
from minispec.engine.options import DEFAULT_K, Options, seed_of
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import Entry, read_prompts
from minispec.text.chat import Message
from minispec.text.prompt import Prompt
from minispec.verify import Verifier

SWEEP = range(1, 11)  # the values of K
TEMPERATURES = (0.0, 0.5, 1.0)
LONGEST_PROMPT = 192  # tokens; a longer prompt loses its middle
TIMED_READING = 450  # prompt tokens in all trials together: several runs of a trial read its prompt afresh


@dataclass(frozen=True)
class Size:
    prompts: int  # at most, in the heat map
    trials: int  # at most; a trial times every method on one prompt
    timed_tokens: int
    untimed_tokens: int
    draws: int  # from each rule, for losslessness
    weights: int  # in the layers that are timed for v on both backends


FULL = Size(prompts=14, trials=3, timed_tokens=64, untimed_tokens=40, draws=10_000, weights=300_000_000)
QUICK = Size(prompts=6, trials=2, timed_tokens=24, untimed_tokens=24, draws=2_000, weights=100_000_000)


@dataclass(frozen=True)
class Plan:
    size: Size
    options: Options  # the user's, without their drafter and rule
    own_drafter: str | None  # as module:name
    own_rule: str | None
    k: int  # wherever K isn't what is varied
    seed: int
    prompts: list[Entry]
    timed: list[Entry]  # one for each trial
    left_out: list[str]  # sentences on what the bounds cost

    @property
    def ks(self) -> list[int]:
        return sorted({*SWEEP, self.k})

    @property
    def temperatures(self) -> list[float]:
        return sorted({*TEMPERATURES, self.options.temperature})

    @property
    def rules(self) -> dict[str, Verifier]:
        """By name, with the user's own last."""
        rules = {name: find_rule(name) for name in RULES}
        if self.own_rule is not None:
            rules[self.own_rule] = CheckedRule(self.own_rule, find_rule(self.own_rule))
        return rules


def own_prompts(pair: Pair, options: Options) -> list[Entry]:
    """Instructions for a model with a chat template, and openings to continue for one without."""
    name = "instructions.jsonl" if pair.chat.source and not options.raw else "openings.jsonl"
    return [replace(entry, place="") for entry in read_prompts(Path(__file__).with_name(name))]


def make_plan(pair: Pair, entries: list[Entry], options: Options, size: Size) -> Plan:
    chosen = _tasks_in_turn(entries)[: size.prompts]
    prompts = [replace(entry, prompt=_shortened(pair, entry.prompt)) for entry in chosen]
    candidates = list(islice(cycle(prompts), size.trials))
    reading = accumulate(len(pair.encode(*entry.request(options))) for entry in candidates)
    timed = candidates[: max(1, sum(total <= TIMED_READING for total in reading))]

    left_out = []
    if len(chosen) < len(entries):
        left_out.append(f"Only {len(chosen)} of the {len(entries)} prompts are used, taken from each task in turn.")
    if lost := len({entry.task for entry in entries} - {entry.task for entry in chosen}):
        left_out.append(f"Tasks left out altogether: {lost}.")
    if cut := sum(short != whole for short, whole in zip(prompts, chosen, strict=True)):
        left_out.append(f"Prompts shortened to {LONGEST_PROMPT} tokens by cutting out their middle: {cut}.")
    if len(timed) < size.trials:
        left_out.append(f"The prompts are long, so the timed trials are cut from {size.trials} to {len(timed)}.")
    seed = seed_of(options)
    shared = replace(options, drafter=None, verifier=None)
    return Plan(size, shared, options.drafter, options.verifier, options.k or DEFAULT_K, seed, prompts, timed, left_out)


def _tasks_in_turn(entries: list[Entry]) -> list[Entry]:
    """The first prompt of every task, then the second of every task, and so on."""
    by_task = defaultdict(list)
    for entry in entries:
        by_task[entry.task].append(entry)
    return [entry for turn in zip_longest(*by_task.values()) for entry in turn if entry]


def _shortened(pair: Pair, prompt: Prompt) -> Prompt:
    """A long conversation keeps its system message and its last message, and these share the limit."""
    if isinstance(prompt, str):
        return _without_middle(pair, prompt, LONGEST_PROMPT)
    if sum(len(list(pair.tokenizer.encode(_content(message)))) for message in prompt) <= LONGEST_PROMPT:
        return prompt
    kept = [*(message for message in prompt[:-1][:1] if message["role"] == "system"), prompt[-1]]
    limit = LONGEST_PROMPT // len(kept)
    return [{**message, "content": _without_middle(pair, _content(message), limit)} for message in kept]


def _content(message: Message) -> str:
    return str(message.get("content") or "")


def _without_middle(pair: Pair, text: str, limit: int) -> str:
    tokens, half = list(pair.tokenizer.encode(text)), limit // 2
    return text if len(tokens) <= limit else pair.tokenizer.decode(tokens[:half] + tokens[-half:])
