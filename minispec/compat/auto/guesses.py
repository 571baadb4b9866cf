"""Growing one round's guesses, from the draft and from lookup, each with its chance of being reached."""

from collections.abc import Set
from dataclasses import dataclass, field

from minispec.auto.tree import Tree
from minispec.compat.auto.odds import Odds, copy_rate, offers
from minispec.draft import longest_match
from minispec.sampling import Logits

NEGLIGIBLE = 0.02  # a guess less likely than this isn't kept
COMPANIONS, WORTH_A_ROW = 3, 0.05  # the most tips that join another in a draft step, and the least doubt of each


@dataclass(eq=False)
class Guess:
    path: list[int]  # the tokens from the root to this one
    reach: float = 1.0  # the probability that all of them are accepted
    source: str = ""
    estimate: float = 1.0  # that this one is, given the others, before any correction
    match: tuple[int, int] = (0, 0)  # the end and the length of lookup's match after this path
    drafted: bool = False  # whether the draft has been asked what follows
    children: list["Guess"] = field(default_factory=list)  # the likeliest first

    def descendants(self) -> list["Guess"]:
        return [guess for child in self.children for guess in (child, *child.descendants())]

    def doubt(self) -> float:
        """The probability of getting here with no right guess to go on by: what a draft step could mend."""
        return self.reach - sum(child.reach for child in self.children)


class Guesses:
    """It starts as lookup's chain, which costs nothing. The draft is then asked what follows its tips."""

    def __init__(self, text: list[int], depth: int, eos: Set[int], odds: Odds) -> None:
        self._text, self._depth, self._eos, self._odds = text, depth, eos, odds
        self.root = Guess([])
        self._copy(self.root, longest_match(text))

    def tips(self) -> list[Guess]:
        return [guess for guess in (self.root, *self.root.descendants()) if not guess.drafted and self._open(guess)]

    def companions(self, tip: Guess) -> list[Guess]:
        """Other tips that a draft step at `tip` can take along for little: those under the same parent."""
        fork = tip.path[:-1]
        near = [guess for guess in self.tips() if guess is not tip and guess.path[: len(fork)] == fork]
        return [guess for guess in sorted(near, key=Guess.doubt)[-COMPANIONS:] if guess.doubt() > WORTH_A_ROW]

    def extend(self, path: list[int], scores: Logits) -> None:
        """Put the draft's best tokens in place of whatever lookup alone had guessed after `path`."""
        tip = next((guess for guess in self.tips() if guess.path == path), None)
        if tip is None:  # lookup's guess, which the draft has since turned down
            return
        copied = tip.children[0].path[-1] if tip.children else None
        tip.drafted, tip.children = True, []
        for rank, (token, estimate) in enumerate(offers(scores, copied, tip.match[1]).items()):
            child = self._add(tip, token, "runner_up" if rank else "draft", estimate)
            if child and token == copied:
                self._copy(child, (tip.match[0] + 1, tip.match[1] + 1))
            elif child and rank == 0:
                self._copy(child, longest_match(self._text + child.path))

    def tree(self, count: int) -> Tree:
        """The `count` likeliest, depth first: the best path then needs no moving in the cache."""
        chosen = set(sorted(self.root.descendants(), key=lambda guess: -guess.reach)[:count])
        tree = Tree(self._text[-1:])

        def add(guess: Guess, row: int) -> None:
            for child in filter(chosen.__contains__, guess.children):
                tree.tokens.append(child.path[-1])
                tree.parents.append(row)
                tree.sources.append(child.source)
                add(child, len(tree.tokens) - 1)

        add(self.root, 0)
        return tree

    def learn(self, tokens: list[int], agreement: float) -> None:
        """Tell the odds how each guess along the true text fared, sent to the target or not."""
        guess = self.root
        for token in tokens:
            right = [child for child in guess.children if child.path[-1] == token]
            for child in guess.children:
                self._odds.record(child.source, child.estimate, child in right)
            if guess.drafted:
                self._odds.record("step", agreement, bool(right) and right == guess.children[:1])
            if not right:
                return
            guess = right[0]

    def _copy(self, guess: Guess, match: tuple[int, int]) -> None:
        """Extend `guess` with what followed the earlier copy of its ending."""
        guess.match = end, length = match
        if length and self._open(guess):
            token = self._text[end] if end < len(self._text) else guess.path[end - len(self._text)]
            if child := self._add(guess, token, "lookup", copy_rate(length)):
                self._copy(child, (end + 1, length + 1))

    def _add(self, parent: Guess, token: int, source: str, estimate: float) -> Guess | None:
        reach = parent.reach * self._odds.corrected(source, estimate)
        if reach < NEGLIGIBLE:
            return None
        parent.children.append(Guess([*parent.path, token], reach, source, estimate))
        return parent.children[-1]

    def _open(self, guess: Guess) -> bool:
        return len(guess.path) < self._depth and not (guess.path and guess.path[-1] in self._eos)
