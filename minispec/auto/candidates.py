"""One round's guesses as they grow, each with the probability that decoding reaches it."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from minispec.auto.acceptance import Acceptance, copy_estimate, estimates
from minispec.auto.tree import Tree
from minispec.draft import longest_match

NEGLIGIBLE = 0.03  # a guess that is less likely than this isn't kept


@dataclass(eq=False)
class Guess:
    path: list[int]  # the tokens from the root to this one
    reach: float = 1.0  # the probability that all of them are accepted
    source: str = ""
    estimate: float = 1.0  # that this one is, given the others, as its source says
    asked: str = ""  # the model that has said what follows, if one has
    match: tuple[int, int] = (0, 0)  # the end and the length of lookup's match after this path
    children: list["Guess"] = field(default_factory=list)  # the likeliest first

    def descendants(self) -> Iterator["Guess"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def dead_end(self) -> float:
        """The probability of getting here and finding no right guess to go on by."""
        return self.reach - sum(child.reach for child in self.children)


class Candidates:
    """They start as lookup's chain, which costs nothing. A model's guesses then take the place of lookup's."""

    def __init__(self, text: list[int], depth: int, eos: Set[int], acceptance: Acceptance) -> None:
        self._text, self._depth, self._eos, self._acceptance = text, depth, eos, acceptance
        self.root = Guess([])
        self.look_up(self.root)

    def can_grow(self, guess: Guess) -> bool:
        return len(guess.path) < self._depth and not (guess.path and guess.path[-1] in self._eos)

    def look_up(self, guess: Guess, match: tuple[int, int] | None = None) -> None:
        """Go on from `guess` with what followed the earlier copy of its ending."""
        text = self._text + guess.path
        guess.match = end, length = match or longest_match(text)
        if length and (child := self._add(guess, text[end], "lookup", copy_estimate(length))):
            self.look_up(child, (end + 1, length + 1))

    def grow(self, guess: Guess, model: str, scores: dict[int, float]) -> None:
        """Make a model's best tokens the children of `guess`."""
        end, length = guess.match
        copied = guess.children[0].path[-1] if guess.children and model == "draft" else None
        if copied in scores:  # a token that lookup vouches for too is likelier than the draft thinks
            scores = scores | {copied: scores[copied] + copy_estimate(length)}
        guess.asked, guess.children = model, []
        for rank, (token, estimate) in enumerate(estimates(model, scores).items()):
            child = self._add(guess, token, "runner_up" if rank else model, estimate)
            if child and token == copied:
                self.look_up(child, (end + 1, length + 1))
            elif child and rank == 0 and model == "draft":
                self.look_up(child)

    def tree(self, top: Guess, count: int) -> Tree:
        """The `count` likeliest guesses under `top`, depth first: the best path then needs no moving in the cache."""
        chosen = set(sorted(top.descendants(), key=lambda guess: -guess.reach)[:count])
        tree = Tree((top.path or self._text)[-1:])

        def add(guess: Guess, row: int) -> None:
            for child in guess.children:
                if child in chosen:
                    add(child, tree.add(child.path[-1], row, child.source))

        add(top, 0)
        return tree

    def learn(self, guess: Guess, tokens: list[int]) -> None:
        """Note how each guess fared along the tokens that followed `guess`, whether or not it had been sent."""
        for token in tokens:
            right = next((child for child in guess.children if child.path[-1] == token), None)
            if best := next(iter(guess.children), None):
                self._acceptance.record(best.source, best.estimate, best is right)
            elif guess.asked:  # nothing that the model said was worth keeping
                self._acceptance.record(guess.asked, 0.0, False)
            if right is None:
                return
            guess = right

    def _add(self, parent: Guess, token: int, source: str, estimate: float) -> Guess | None:
        reach = parent.reach * self._acceptance.believed(parent.asked or source, estimate)
        if reach < NEGLIGIBLE or not self.can_grow(parent):
            return None
        parent.children.append(Guess([*parent.path, token], reach, source, estimate))
        return parent.children[-1]
