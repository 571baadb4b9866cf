"""Deciding who guesses, and how far.

Lookup and the small draft guess for the self-draft, and the self-draft's text is the guess for the
target. One rule decides everything. A guess is worth the probability that decoding reaches it, in
tokens, and time is worth the tokens that decoding has lately made in it. A pass is made, and a guess
is sent, only if it is expected to bring more than it costs. So a level that doesn't pay is left out.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace
from itertools import accumulate
from time import perf_counter

import numpy as np

from minispec.auto.acceptance import Acceptance, with_noise
from minispec.auto.candidates import Candidates, Guess
from minispec.auto.loop import TreeRound
from minispec.auto.pace import RISK, Pace
from minispec.auto.timings import MOST_ROWS, Timings
from minispec.auto.tree import Reason, Tree
from minispec.auto.window import Window
from minispec.model.cache import Reader, shared_prefix
from minispec.model.self_draft import SelfDraft
from minispec.ops.backend import Ops
from minispec.sampling import Sampling

TOP = 8  # of a model's tokens at one position, so many are looked at


@dataclass(frozen=True)
class Request:
    sampling: Sampling
    seed: int
    eos: Set[int]
    ops: Ops = field(default_factory=Ops)  # the backend that holds the logits


@dataclass(frozen=True)
class Prices:
    """What a pass of 1, 2, … rows costs each model, in the tokens that decoding would make in that time."""

    target: list[float]
    self_draft: list[float]
    draft_step: float


class Planner:
    """The guesser of one request."""

    def __init__(
        self, costs: Timings, draft: Reader | Window | None, request: Request, self_draft: SelfDraft | None = None
    ) -> None:
        self._timings, self._request, self._self_draft = costs, request, self_draft
        self._window = draft if isinstance(draft, Window | None) else Window(draft)
        self._acceptance = Acceptance()
        self._pace = Pace()
        self._two_levels = False  # whether the self-draft took part in the last round
        self._candidates = Candidates([], 0, request.eos, self._acceptance)  # of the round under way
        self._rows, self._resting = 1, 0
        self._prefill_seconds = 0.0

    def plan(self, text: list[int], depth: int) -> Tree:
        self._began = perf_counter()
        if self._resting:
            return Tree(text[-1:], reason="too_dear")
        reach = min(depth, MOST_ROWS - 1) if self._timings.knows_a_plain_step() else 0  # every price depends on it
        candidates = self._candidates = Candidates(text, reach, self._request.eos, self._acceptance)
        tip = candidates.root  # the end of the self-draft's text
        while True:
            prices = self._prices()
            if (guess := self._worth_a_draft_step(tip, prices)) and self._ask_draft(text, depth, guess):
                continue
            if not (tree := self._worth_a_self_pass(tip, prices)):
                break
            tip = self._ask_self_draft(text, tip, tree)
        self._two_levels = tip is not candidates.root
        count, _ = _best_count(_reaches(candidates.root), prices.target)
        self._rows = count + 1
        sought: Reason = "too_dear" if candidates.root.children else "none_found"
        reason: Reason = "no_room" if not depth else sought if reach else "timing"
        return replace(candidates.tree(candidates.root, count), reason=reason)

    def observe(self, round_: TreeRound, pass_seconds: float) -> None:
        if self._resting:
            self._resting -= 1
            return
        tokens, seconds = round_.tokens, perf_counter() - self._began
        self._timings.record("target", self._rows, pass_seconds)
        self._acceptance.fade()
        self._candidates.learn(self._candidates.root, tokens)
        step_seconds = self._timings.passes("target")[0] * self._timings.unit_seconds
        self._pace.record(len(tokens), (seconds - self._prefill_seconds) / step_seconds)
        self._timings.tokens += len(tokens) + self._pace.rest
        self._prefill_seconds = 0.0
        self._resting = self._pace.rest

    def _prices(self) -> Prices:
        target = self._timings.passes("target")
        pace = self._pace.tokens_a_step() / target[0]
        self_draft = self._timings.passes("self") if self._self_draft else [np.inf]
        draft_step = self._timings.passes("draft")[0] if self._window else np.inf
        return Prices([pace * cost for cost in target], [pace * cost for cost in self_draft], pace * draft_step)

    def _worth_a_draft_step(self, tip: Guess, prices: Prices) -> Guess | None:
        """The guess from `tip` on where the small draft would add most, if that is more than its step costs."""
        candidates = self._candidates
        unasked = [guess for guess in (tip, *tip.descendants()) if not guess.asked and candidates.can_grow(guess)]
        if not unasked or self._window is None:
            return None
        guess = max(unasked, key=Guess.dead_end)
        hoped = guess.dead_end() * candidates.agreement("draft")
        gain = _gain(_reaches(candidates.root), hoped, prices.target)
        if self._two_levels:
            gain = max(gain, _gain(_reaches(tip), hoped, prices.self_draft))
        return guess if gain > prices.draft_step else None

    def _worth_a_self_pass(self, tip: Guess, prices: Prices) -> Tree | None:
        """The guesses after `tip` for the self-draft to check, if the target's pass would gain more than that costs."""
        if self._self_draft is None or tip.asked == "self" or not self._candidates.can_grow(tip):
            return None
        under = sorted(_reaches(tip), reverse=True)
        count, _ = _best_count(under, prices.self_draft)
        tokens = 1 + sum(under[:count]) / tip.reach  # that the pass is expected to yield

        # Those would stand in a chain after the tip, with guesses like the present ones behind them.
        agreement, below = self._candidates.agreement("self"), set(tip.descendants())
        others = [guess.reach for guess in self._candidates.root.descendants() if guess not in below]

        def worth_with(length: int) -> float:
            chain = [tip.reach * agreement**i for i in range(1, length + 1)]
            behind = [reach * agreement**length for reach in under]
            return _best_count(others + chain + behind, prices.target)[1]

        whole, fraction = divmod(tokens, 1)
        hoped = (1 - fraction) * worth_with(int(whole)) + fraction * worth_with(int(whole) + 1)
        draft_steps = sum(guess.asked == "draft" for guess in (tip, *below))  # those behind will take as many
        cost = prices.self_draft[count] + (draft_steps * prices.draft_step if draft_steps else 0)
        return self._candidates.tree(tip, count) if hoped - worth_with(0) > cost else None

    def _ask_draft(self, text: list[int], to_come: int, guess: Guess) -> bool:
        """One step of the small draft. False if the text is beyond its context, or too dear for it to prefill."""
        assert self._window is not None
        draft, timings = self._window.draft, self._timings
        affordable = RISK * to_come * timings.passes("target")[0] / timings.cheapest_row("draft")
        view = self._window.view(text, int(affordable))
        if view is None or len(view + guess.path) > draft.context:
            return False
        start, rows = perf_counter(), len(view + guess.path) - shared_prefix(draft.tokens, view + guess.path)
        (scores,) = self._top(draft.score(view + guess.path), [len(text + guess.path)])
        timings.record("draft", max(1, rows), seconds := perf_counter() - start)
        if rows > MOST_ROWS:  # a prefill is paid once, and says nothing of the pace
            self._prefill_seconds += seconds
        self._candidates.grow(guess, "draft", scores)
        return True

    def _ask_self_draft(self, text: list[int], tip: Guess, tree: Tree) -> Guess:
        """A round of the coupled loop, with the self-draft as its target. Returns the last guess that it made."""
        assert self._self_draft is not None
        start, root = perf_counter(), len(text + tip.path) - 1
        scores = self._top(tree.score(self._self_draft), [root + 1 + depth for depth in tree.depths()])
        path, tokens = tree.walk(lambda row, depth: next(iter(scores[row]), 0))
        self._self_draft.keep(root, [root + row for row in path])
        self._timings.record("self", len(tree.tokens), perf_counter() - start)

        self._candidates.learn(tip, tokens)
        for row in path:
            self._candidates.grow(tip, "self", scores[row])
            if not tip.children:
                return tip
            tip = tip.children[0]
        self._candidates.look_up(tip)
        return tip

    def _top(self, logits: np.ndarray, positions: list[int]) -> list[dict[int, float]]:
        request = self._request
        rows = [with_noise(row, request.sampling, request.seed, at) for row, at in zip(logits, positions, strict=True)]
        return request.ops.top(np.stack(rows), TOP)


def _reaches(top: Guess) -> list[float]:
    return [guess.reach for guess in top.descendants()]


def _best_count(reaches: Iterable[float], prices: list[float]) -> tuple[int, float]:
    """How many of the likeliest guesses to put in a pass, and by how many tokens they outweigh their rows."""
    expected = accumulate(sorted(reaches, reverse=True), initial=0.0)
    worths = [tokens - (price - prices[0]) for tokens, price in zip(expected, prices, strict=False)]
    return worths.index(max(worths)), max(worths)


def _gain(reaches: list[float], another: float, prices: list[float]) -> float:
    return _best_count([*reaches, another], prices)[1] - _best_count(reaches, prices)[1]
