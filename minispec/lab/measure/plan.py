"""What a run of the lab will measure. Its work is bounded, however many prompts there are and however long."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate, cycle, islice, zip_longest
from pathlib import Path

from minispec.engine.generation import new_seed
from minispec.engine.options import DEFAULT_K, Options
from minispec.engine.pair import Pair
from minispec.engine.prompt_file import Entry, read_prompts

SWEEP = range(1, 11)  # the values of K
TEMPERATURES = (0.0, 0.5, 1.0)
LONGEST_PROMPT = 192  # tokens; a longer one loses its middle
TIMED_READING = 450  # prompt tokens in all trials together: every timed run reads its prompt afresh


@dataclass(frozen=True)
class Size:
    prompts: int  # at most, in the heat map
    trials: int  # at most; a trial times every method on one prompt
    timed_tokens: int
    untimed_tokens: int
    repeats: int  # of each pass that is timed for r and v
    draws: int  # from each rule, for losslessness
    weights: int  # in the layers that are timed for v on both backends


FULL = Size(prompts=14, trials=3, timed_tokens=64, untimed_tokens=40, repeats=3, draws=10_000, weights=300_000_000)
QUICK = Size(prompts=6, trials=2, timed_tokens=24, untimed_tokens=24, repeats=2, draws=2_000, weights=100_000_000)


@dataclass(frozen=True)
class Plan:
    size: Size
    options: Options  # the user's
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


def own_prompts(pair: Pair, options: Options) -> list[Entry]:
    """Instructions for a model with a chat template, and openings to continue for one without."""
    name = "instructions.jsonl" if pair.chat.source and not options.raw else "openings.jsonl"
    return [replace(entry, place="") for entry in read_prompts(Path(__file__).with_name(name))]


def make_plan(pair: Pair, entries: list[Entry], options: Options, size: Size) -> Plan:
    chosen = _tasks_in_turn(entries)[: size.prompts]
    prompts = [replace(entry, prompt=_shortened(pair, entry.prompt)) for entry in chosen]
    candidates = list(islice(cycle(prompts), size.trials))
    reading = accumulate(len(pair.encode(entry.prompt, options)) for entry in candidates)
    timed = candidates[: max(1, sum(total <= TIMED_READING for total in reading))]

    left_out = []
    if len(chosen) < len(entries):
        left_out.append(f"Only {len(chosen)} of the {len(entries)} prompts are used, taken from each task in turn.")
    if lost := len({entry.task for entry in entries} - {entry.task for entry in chosen}):
        left_out.append(f"Tasks left out altogether: {lost}.")
    if cut := sum(short != whole for short, whole in zip(prompts, chosen, strict=True)):
        left_out.append(f"Prompts shortened to their first and last {LONGEST_PROMPT // 2} tokens: {cut}.")
    if len(timed) < size.trials:
        left_out.append(f"The prompts are long, so the timed trials are cut from {size.trials} to {len(timed)}.")
    seed = new_seed() if options.seed is None else options.seed
    return Plan(size, options, options.k or DEFAULT_K, seed, prompts, timed, left_out)


def _tasks_in_turn(entries: list[Entry]) -> list[Entry]:
    """The first prompt of every task, then the second of every task, and so on."""
    by_task = defaultdict(list)
    for entry in entries:
        by_task[entry.task].append(entry)
    return [entry for turn in zip_longest(*by_task.values()) for entry in turn if entry]


def _shortened(pair: Pair, prompt: str) -> str:
    tokens, half = list(pair.tokenizer.encode(prompt)), LONGEST_PROMPT // 2
    return prompt if len(tokens) <= LONGEST_PROMPT else pair.tokenizer.decode(tokens[:half] + tokens[-half:])
