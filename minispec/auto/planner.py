"""Deciding what to guess: the draft, lookup or nothing, and how far.

A guess is worth the probability that decoding reaches it, in tokens. Time is worth `pace` tokens a
step, the rate that decoding has been making. The planner asks the draft while a step of it is worth
its time, then sends as many of the likeliest guesses as are worth their rows.
"""

from collections.abc import Set
from dataclasses import dataclass
from itertools import accumulate
from time import perf_counter

from minispec.auto.budget import Budget
from minispec.auto.costs import MOST_ROWS, Costs
from minispec.auto.guesses import Guess, Guesses
from minispec.auto.meter import Meter
from minispec.auto.odds import Odds, race
from minispec.auto.tree import Tree, score_paths
from minispec.auto.window import LARGEST, SMALLEST, Window
from minispec.model.cache import Reader, shared_prefix
from minispec.sampling import Sampling
from minispec.theory import speedup

# Steps that the draft may spend on a prompt, for each token still to come. The whole is worth more than a part.
READING_ALL, READING_PART = 0.08, 0.03
RESERVE = 0.1  # of the budget, kept from reading for the round that is to use it
CAUGHT_UP = 3  # tokens that a draft step reads for the price of one
PROMISE = 2.4  # a draft step is worth its best token, and more: runners-up, companions and going further
PACE_MEMORY = 0.9  # of earlier rounds, kept with each new one


@dataclass(frozen=True)
class Request:
    sampling: Sampling
    seed: int
    eos: Set[int]
    unread: int  # tokens of the prompt that the target has to read


class Planner:
    """The guesser of one request. It counts in steps: one row through the target, at the text's present length."""

    def __init__(self, costs: Costs, draft: Reader | None, request: Request) -> None:
        self._costs, self._request, self._odds, self._meter = costs, request, Odds(), Meter(costs)
        gain = max(speedup(costs.agreement, k, costs.draft_step, costs.rows[k]) for k in range(1, MOST_ROWS))
        self._window = Window(draft) if draft is not None and gain > 1 else None
        self._budget = Budget(max(1.0, request.unread * costs.rows[-1] / MOST_ROWS))
        self._recent_tokens, self._recent_cost = 2 * max(1.0, gain), 2.0

    def rest(self) -> int:
        return self._budget.rest()

    def plan(self, text: list[int], depth: int) -> Tree:
        passes = self._meter.passes(len(text))
        self._step = float(passes[0])  # in the meter's units
        self._extra = (passes[1:] / self._step - 1).tolist()  # what 1, 2, … guesses add to a pass
        self._pace = max(1.0, self._recent_tokens / self._recent_cost)
        self._spent = 0.0  # on the draft, this round

        ahead = 0 if self._meter.in_doubt() else min(depth, MOST_ROWS - 1)
        self._guesses = Guesses(text, ahead, self._request.eos, self._odds)
        if self._window and (tip := self._worthwhile_tip()) and (view := self._view(self._window, text, depth)):
            for _ in range(MOST_ROWS):
                self._ask_draft(self._window.draft, view, len(text), tip)
                if not (tip := self._worthwhile_tip()):
                    break

        self._sent, _ = self._best_count(self._guesses.root.descendants(), self._spent)
        self._pass = float(passes[self._sent])
        return self._guesses.tree(self._sent)

    def observe(self, tokens: list[int], pass_seconds: float, seconds: float) -> None:
        self._meter.record_pass(self._sent, self._pass, pass_seconds)
        cost = seconds / self._meter.unit_seconds / self._step
        self._budget.record(len(tokens), cost)
        self._budget.excuse(cost - self._spent - self._pass / self._step)
        self._recent_tokens = PACE_MEMORY * self._recent_tokens + len(tokens)
        # Reading a prompt is paid once, and says nothing of the pace.
        self._recent_cost = PACE_MEMORY * self._recent_cost + min(cost, 1.5 * self._pass / self._step)
        self._odds.fade()
        self._guesses.learn(tokens, self._costs.agreement)

    def _worthwhile_tip(self) -> Guess | None:
        """Where a draft step would add most, if that is more than it costs."""
        tip = max(self._guesses.tips(), key=Guess.doubt, default=None)
        if tip is None:
            return None
        guesses, cost = self._guesses.root.descendants(), self._meter.draft_step / self._step
        hoped = Guess([], tip.doubt() * self._odds.corrected("step", self._costs.agreement))
        gain = self._best_count([*guesses, hoped], self._spent + cost)[1] - self._best_count(guesses, self._spent)[1]
        return tip if PROMISE * gain > self._pace * cost else None

    def _best_count(self, guesses: list[Guess], spent: float) -> tuple[int, float]:
        """How many of the likeliest guesses to send, and by how many tokens they outweigh their rows."""
        expected = accumulate(sorted((guess.reach for guess in guesses), reverse=True))
        best, allowed = (0, 0.0), self._budget.risk() - spent
        for count, (tokens, extra) in enumerate(zip(expected, self._extra, strict=False), 1):
            if extra <= allowed and tokens - self._pace * extra > best[1]:
                best = (count, tokens - self._pace * extra)
        return best

    def _view(self, window: Window, text: list[int], to_come: int) -> list[int] | None:
        """What the draft is to read. None if the text is beyond its context, or too dear to read yet."""
        read, first = self._costs.draft_read / self._step, not window.opened
        worthwhile = max(READING_PART * to_come, min(SMALLEST * read, 0.2 * to_come))
        if len(text) <= LARGEST and len(text) * read <= READING_ALL * to_come:
            worthwhile = len(text) * read
        available = (self._budget.stake() if first else self._budget.risk()) - RESERVE
        view = window.view(text, affordable=round(min(worthwhile, available) / read))
        if view is not None:
            self._spent = read * max(0, len(view) - shared_prefix(window.draft.tokens, view) - CAUGHT_UP)
            if first:
                self._budget.invest(self._spent)
        return view

    def _ask_draft(self, draft: Reader, view: list[int], length: int, tip: Guess) -> None:
        start, request = perf_counter(), self._request
        caught_up = len(view) - shared_prefix(draft.tokens, view) <= CAUGHT_UP
        paths = [guess.path for guess in (tip, *(self._guesses.companions(tip) if caught_up else []))]
        logits = score_paths(draft, view, paths) if len(paths) > 1 else draft.score(view + tip.path)
        for path, row in sorted(zip(paths, logits, strict=True), key=lambda each: len(each[0])):
            self._guesses.extend(path, race(row, request.sampling, request.seed, length + len(path)))
        self._meter.record_draft_step(perf_counter() - start)
        self._spent += self._meter.draft_step / self._step
