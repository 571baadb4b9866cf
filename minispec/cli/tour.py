"""The demo's five stages."""

import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import typer
from rich.console import Console

from minispec.cli.show import Screen
from minispec.engine.generation import Generation, Workspace, new_seed
from minispec.engine.options import DEFAULT_K, Options
from minispec.engine.pair import Pair
from minispec.engine.records import Completion
from minispec.model.timing import r_and_v
from minispec.theory import speedup

QUESTION = "Write a Python function that merges two sorted lists."
OPENING = "class Queue:\n    def __init__(self, items):\n"  # for a model that only continues text
CACHED_BYTES = 64 << 20  # weights smaller than this largely stay in a CPU's cache


class Tour:
    def __init__(self, pair: Pair, prompt: str | None, options: Options) -> None:
        self._pair, self._workspace = pair, Workspace(pair)
        self._prompt = prompt if prompt is not None else QUESTION if pair.chat.source and not options.raw else OPENING
        self._ids = pair.encode(self._prompt, options)
        drafter = (
            options.drafter if options.drafter in ("model", "lookup") else "model" if pair.draft_name else "lookup"
        )
        if drafter == "model":
            pair.require_draft()
        self._k = options.k or DEFAULT_K
        self._lab = replace(options, drafter=drafter, seed=new_seed() if options.seed is None else options.seed)
        self._console = Console()
        self._screen = Screen(self._console, pair.tokenizer)

    def run(self, step: bool) -> None:
        self._introduce()
        self._screen.heading("1. Plain decoding: one pass of the target for each token")
        plain = self._stream(replace(self._lab, drafter="none"), marked=False)

        who = "the draft guesses" if self._lab.drafter == "model" else "lookup copies up to"
        self._screen.heading(f"2. Speculative decoding: {who} K = {self._k} tokens, one pass checks them")
        self._screen.legend()
        lab = self._step_through() if step else self._stream(self._lab)

        self._screen.heading("3. What it gained")
        self._compare(plain, lab)

        self._screen.heading("4. One sampled round")
        self._sampled_round()

        self._screen.heading("5. auto: a tree of guesses, sized for this machine each round")
        auto = self._stream(replace(self._lab, drafter="auto", verifier=None))
        self._screen.say()
        runs = {"plain": plain, f"the lab's method, K = {self._k}": lab, "auto": auto}
        header = ["method", "tokens/s", "speed-up", "tokens a round", "text"]
        self._screen.table(header, [[name, *_figures(run, plain)] for name, run in runs.items()])

    def _introduce(self) -> None:
        pair, say = self._pair, self._screen.say
        say(f"target   {_label(pair.target_name, pair.target_checkpoint.parameters)}")
        if pair.draft_name and pair.draft_checkpoint:
            say(f"draft    {_label(pair.draft_name, pair.draft_checkpoint.parameters)}")
        sampled = f"temperature {self._lab.temperature:g}, seed {self._lab.seed}"
        say(f"backend  {pair.ops.name}, {sampled if self._lab.temperature else 'greedy'}")
        say(f"prompt   {self._prompt!r}")
        with Console(stderr=True).status("Loading weights (a first run also compiles the kernels)"):
            Generation(self._workspace, self._prompt, self._lab)

    def _start(self, options: Options) -> Generation:
        self._workspace.clear()
        return Generation(self._workspace, self._prompt, options)

    def _stream(self, options: Options, marked: bool = True) -> Completion:
        generation = self._start(options)
        for step in generation:
            self._screen.tokens(step.tokens, marked)
        self._screen.say()
        return generation.completion()

    def _step_through(self) -> Completion:
        generation, waiting = self._start(self._lab), True
        shown = list(next(generation).tokens)
        self._screen.say("Press a key for each round, or q to run to the end.", "dim")
        for number, step in enumerate(generation, 1):
            if waiting and (waiting := _wait_for_key()):
                self._screen.say(f"\nRound {number}", "bold")
                self._screen.round(step.round, token_rule=self._lab.verifier != "block")
                self._screen.tokens([*shown, *step.tokens][-24:], marked=True)
                self._screen.say()
            shown += step.tokens
        self._screen.say("\nThe whole text", "bold")
        self._screen.tokens(shown, marked=True)
        self._screen.say()
        return generation.completion()

    def _compare(self, plain: Completion, lab: Completion) -> None:
        alpha, measured = lab.stats.acceptance_rate, _ratio(lab, plain)
        if measured is None:
            self._screen.say("The text ended with its first token, so there is no speed to compare.")
        else:
            rows = [
                ["plain decoding", f"{plain.stats.decode_tokens_per_s:.1f} tokens/s", ""],
                ["speculative decoding", f"{lab.stats.decode_tokens_per_s:.1f} tokens/s", ""],
            ]
            if alpha is not None:
                rows.append(
                    ["α", f"{alpha:.2f}", f"{lab.stats.accepted} of {lab.stats.examined} examined guesses stayed"]
                )
            k = min(self._k, self._pair.config.context - 1)
            r = v = None
            if alpha is not None and self._lab.drafter == "model":
                room = min(self._workspace.target.context - k, self._workspace.draft.context) - 1
                r, v = r_and_v(self._workspace.target, self._workspace.draft, self._ids[:room], k)
                rows += [
                    ["r", f"{r:.2f}", "a draft step, in target steps"],
                    ["v", f"{v:.2f}", f"scoring {k + 1} rows, in target steps"],
                    [
                        "predicted speed-up",
                        f"{speedup(alpha, k, r, v):.2f}×",
                        f"the lab's v = 1 gives {speedup(alpha, k, r):.2f}×",
                    ],
                ]
            self._screen.table(["", "", ""], [*rows, ["measured speed-up", f"{measured:.2f}×", ""]])
            if measured < 1.2:
                self._screen.say(f"\nWhy no real gain? {self._why_slow(r, v)}")
        self._screen.say(f"\n{self._verdict(plain, lab)}", "bold")

    def _why_slow(self, r: float | None, v: float | None) -> str:
        if self._pair.target_checkpoint.bytes < CACHED_BYTES:
            return (
                "This target is too small: its weights stay in the cache, so a pass isn't memory-bound. Extra rows "
                "aren't free, and Python's share of each step makes the draft dear. Try --pair default."
            )
        if v is not None and v > 1.5:
            return (
                f"Extra rows aren't free here: a round's pass costs {v:.1f} steps. Try a smaller -k or --backend auto."
            )
        if r is not None and r > 0.25:
            return f"The draft is too dear: its {self._k} steps cost {self._k * r:.1f} of the target's."
        return "Too few guesses stayed to pay for the drafting. Code and quoted text are easier to guess."

    def _verdict(self, plain: Completion, lab: Completion) -> str:
        if lab.tokens == plain.tokens:
            return "The two texts are identical, token for token."
        if self._lab.temperature > 0:
            return "The two texts differ, as two samples do; their distributions are identical (see minispec audit)."
        return "The two texts differ" + (
            "." if self._pair.ops.tuned else ": array code may round a near-tie either way."
        )

    def _sampled_round(self) -> None:
        temperature = self._lab.temperature or 1.0
        options = replace(self._lab, temperature=temperature, verifier="token", max_tokens=64, stop=())
        rounds = []
        for step in islice(Generation(self._workspace, self._prompt, options), 16):
            rounds += [step.round] if step.round.guesses else []
            if 0 < step.round.accepted < len(step.round.guesses):  # it shows every fate
                break
        if not rounds:
            self._screen.say("No guess was made in this sample, so there is no round to show.")
            return
        self._screen.say(f"Temperature {temperature:g}, seed {options.seed}. A guess stays if u < min(1, p/q).\n")
        self._screen.round(rounds[-1])


def _label(name: str, parameters: int) -> str:
    return f"{Path(name).name if Path(name).is_absolute() else name}, {parameters / 1e6:,.1f} M parameters"


def _ratio(run: Completion, plain: Completion) -> float | None:
    ours, theirs = run.stats.decode_tokens_per_s, plain.stats.decode_tokens_per_s
    return ours / theirs if ours and theirs else None


def _figures(run: Completion, plain: Completion) -> list[str]:
    text = "" if run is plain else "identical" if run.tokens == plain.tokens else "differs"
    if (ratio := _ratio(run, plain)) is None:
        return ["", "", "", text]
    per_round = (len(run.tokens) - 1) / run.stats.rounds
    return [f"{run.stats.decode_tokens_per_s:.1f}", f"{ratio:.2f}×", f"{per_round:.1f}", text]


def _wait_for_key() -> bool:
    """Whether to go on stepping. Without a terminal, a line of input is a key press."""
    try:
        key = typer.getchar() if sys.stdin.isatty() else sys.stdin.readline()
    except EOFError:
        return False
    return key != "" and key.strip().lower() != "q"
