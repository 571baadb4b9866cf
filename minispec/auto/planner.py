"""Deciding what to guess: the draft, lookup or nothing, and how far.

A guess is worth the probability that decoding reaches it, in tokens. Time is worth `pace` tokens a
step, the rate that decoding has been making. The planner grows the tree at its likeliest tip while a
draft step is worth its time, then sends as many of the best guesses as are worth their rows.
"""

from collections.abc import Set
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from minispec.auto.budget import OVERDRAFT, Budget
from minispec.auto.costs import MOST_ROWS, Costs
from minispec.auto.odds import Odds, copy_rate, offers, race
from minispec.auto.tree import Tree
from minispec.auto.window import SMALLEST, Window
from minispec.draft import longest_match
from minispec.model.cache import Reader
from minispec.sampling import Sampling
from minispec.theory import speedup

NEGLIGIBLE = 0.02  # a guess less likely than this isn't kept
READING = 0.03  # steps that the draft may spend on the prompt, for each token still to come
PROMISE = 1.25  # a draft step is worth its best token, and a little more: runners-up, and going further


@dataclass(frozen=True)
class Request:
    sampling: Sampling
    seed: int
    eos: Set[int]
    unread: int  # tokens of the prompt that the target has to read


@dataclass(eq=False)
class Guess:
    path: list[int]  # the tokens from the root to this one
    reach: float = 1.0  # the probability that all of them are accepted
    source: str = ""
    estimate: float = 1.0  # that this one is, given the others, before any correction
    match: tuple[int, int] = (0, 0)  # the end and the length of lookup's match after this path
    drafted: bool = False  # whether the draft has been asked what follows
    children: list["Guess"] = field(default_factory=list)

    def descendants(self) -> list["Guess"]:
        return [guess for child in self.children for guess in (child, *child.descendants())]


class Planner:
    """The guesser of one request."""

    def __init__(self, costs: Costs, draft: Reader | None, request: Request) -> None:
        self._costs, self._request = costs, request
        gain = max(speedup(costs.agreement, k, costs.draft_step, costs.rows[k]) for k in range(1, MOST_ROWS))
        self._window = Window(draft) if draft is not None and gain > 1.05 else None
        self._odds = Odds()
        self._budget = Budget(max(1.0, request.unread * costs.rows[-1] / MOST_ROWS), OVERDRAFT)
        self._unit = costs.step_seconds  # followed as the machine's speed drifts
        self._draft_step = costs.draft_step
        self._pace = (2.0 * max(1.0, gain), 2.0) if self._window else (2.0, 2.0)  # recent tokens, and their cost
        self._root = Guess([])
        self._rows = costs.rows
        self._sent = 0

    def rest(self) -> int:
        return self._budget.rest()

    def plan(self, text: list[int], depth: int) -> Tree:
        self._text, self._depth = text, min(depth, MOST_ROWS - 1)
        passes = self._costs.passes(len(text))
        self._step, self._rows = passes[0], passes / passes[0]
        pace = max(1.0, self._pace[0] / self._pace[1])
        prices = (pace * np.diff(self._rows)).tolist()  # of each further row, in tokens

        self._root = Guess([])
        self._copy(self._root, longest_match(text))
        if self._window and depth and (view := self._window.view(text, self._affordable(depth))):
            self._grow(self._window.draft, view, prices, pace * self._draft_step / self._step)

        ranked = sorted(self._root.descendants(), key=lambda guess: -guess.reach)
        self._sent, _ = _best_count([guess.reach for guess in ranked], prices)
        return self._tree(set(ranked[: self._sent]))

    def observe(self, tokens: list[int], pass_seconds: float, seconds: float) -> None:
        # A slow pass may be a hiccup, so the unit rises slowly and falls at once.
        unit = pass_seconds / (self._rows[self._sent] * self._step)
        self._unit = min(unit, 1.1 * self._unit)
        cost = seconds / (self._unit * self._step)
        self._budget.record(len(tokens), cost)
        self._pace = (0.9 * self._pace[0] + len(tokens), 0.9 * self._pace[1] + cost)

        self._odds.fade()
        guess = self._root
        for token in tokens:
            for child in guess.children:
                self._odds.record(child.source, child.estimate, child.path[-1] == token)
            if guess.drafted:
                hit = any(child.path[-1] == token for child in guess.children[:1])
                self._odds.record("step", self._costs.agreement, hit)
            guess = next((child for child in guess.children if child.path[-1] == token), Guess([]))

    def _affordable(self, to_come: int) -> int:
        """How many tokens of the text the draft may read now."""
        read = self._costs.draft_read / self._step
        worthwhile = max(READING * to_come, min(SMALLEST * read, 0.2 * to_come))
        return round(min(worthwhile, self._budget.spendable()) / read)

    def _grow(self, draft: Reader, view: list[int], prices: list[float], step_price: float) -> None:
        alpha = self._odds.corrected("step", self._costs.agreement)
        for _ in range(MOST_ROWS):
            guesses = self._root.descendants()
            tips = [guess for guess in (self._root, *guesses) if not guess.drafted and self._may_extend(guess)]
            if not tips:
                return
            # Where lookup has guessed already, the draft adds only what lookup may have wrong.
            doubts = [tip.reach - sum(child.reach for child in tip.children) for tip in tips]
            doubt, tip = max(zip(doubts, tips, strict=True), key=lambda pair: pair[0])
            reaches = [guess.reach for guess in guesses]
            gain = _best_count([*reaches, doubt * alpha], prices)[1] - _best_count(reaches, prices)[1]
            if PROMISE * gain < step_price:
                return
            self._ask_draft(draft, view, tip)

    def _ask_draft(self, draft: Reader, view: list[int], tip: Guess) -> None:
        start, request = perf_counter(), self._request
        logits = draft.score(view + tip.path)[0]
        scores = race(logits, request.sampling, request.seed, len(self._text) + len(tip.path))
        copied = tip.children[0].path[-1] if tip.children else None
        tip.drafted, tip.children = True, []
        for rank, (token, estimate) in enumerate(offers(scores, copied, tip.match[1]).items()):
            source = "runner_up" if rank else "draft"
            child = self._add(tip, token, source, estimate)
            if child and token == copied:
                self._copy(child, (tip.match[0] + 1, tip.match[1] + 1))
            elif child and rank == 0:
                self._copy(child, longest_match(self._text + child.path))
        # A step that had catching up to do counts for little more than an ordinary one.
        step = min((perf_counter() - start) / self._unit, 1.5 * self._draft_step)
        self._draft_step += 0.1 * (step - self._draft_step)

    def _copy(self, guess: Guess, match: tuple[int, int]) -> None:
        """Extend `guess` with what followed the earlier copy of its ending."""
        guess.match = end, length = match
        if length and self._may_extend(guess):
            token = self._text[end] if end < len(self._text) else guess.path[end - len(self._text)]
            if child := self._add(guess, token, "lookup", copy_rate(length)):
                self._copy(child, (end + 1, length + 1))

    def _add(self, parent: Guess, token: int, source: str, estimate: float) -> Guess | None:
        reach = parent.reach * self._odds.corrected(source, estimate)
        if not reach >= NEGLIGIBLE:
            return None
        parent.children.append(Guess([*parent.path, token], reach, source, estimate))
        return parent.children[-1]

    def _may_extend(self, guess: Guess) -> bool:
        return len(guess.path) < self._depth and not (guess.path and guess.path[-1] in self._request.eos)

    def _tree(self, chosen: set[Guess]) -> Tree:
        """Depth first, best child first: the likeliest path then needs no moving in the cache."""
        tree = Tree(self._text[-1:])

        def add(guess: Guess, row: int) -> None:
            for child in guess.children:
                if child in chosen:
                    tree.tokens.append(child.path[-1])
                    tree.parents.append(row)
                    tree.sources.append(child.source)
                    add(child, len(tree.tokens) - 1)

        add(self._root, 0)
        return tree


def _best_count(reaches: list[float], prices: list[float]) -> tuple[int, float]:
    """How many of the likeliest guesses to send, and by how much they outweigh their rows."""
    best, surplus = (0, 0.0), 0.0
    for count, (reach, price) in enumerate(zip(sorted(reaches, reverse=True), prices, strict=False), 1):
        surplus += reach - price
        if surplus > best[1]:
            best = (count, surplus)
    return best
