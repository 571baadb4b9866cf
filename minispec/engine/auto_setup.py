"""Getting `auto` ready for a request: which drafts are worth loading, and what is done before the clock starts."""

import numpy as np

from minispec.auto.timings import MOST_ROWS, Timings
from minispec.auto.window import Window
from minispec.engine.translated_draft import TranslatedDrafter
from minispec.model.cache import Reader
from minispec.model.self_draft import SelfDraft
from minispec.ops.cuda.graphs import SIZES
from minispec.sampling import Logits

REPAID_AFTER = 24  # tokens: an engine that has been asked for fewer loses more by loading a draft than it gains
SECOND_REPAID_AFTER = 256  # the same for the self-draft beside a small draft, to which it adds less
TOO_DEAR = 0.7  # a draft with this share of the target's bytes costs as much as its guesses are worth


def worth_loading(model: str, timings: Timings, tokens: int, beside_another: bool = False) -> bool:
    repaid = timings.tokens + tokens >= (SECOND_REPAID_AFTER if beside_another else REPAID_AFTER)
    return repaid and timings.sizes.get(model, np.inf) < TOO_DEAR


def count_as_well_used(timings: Timings) -> None:
    """For a run that is timed or recorded: `auto` then loads its drafts however short the request is."""
    timings.tokens += SECOND_REPAID_AFTER


def capture_passes(target: Reader, draft: Reader | None, self_draft: SelfDraft | None) -> None:
    """On a GPU, capturing a new shape of pass takes longer than the pass, and in a round would mislead the planner."""
    trees = [(rows, rows) for rows in SIZES if rows <= MOST_ROWS]
    target.warm_up(trees)
    if self_draft is not None:
        target.warm_up(trees, self_draft.model)
    if draft is not None:
        draft.warm_up((rows, 1) for rows in SIZES if rows <= 2 * MOST_ROWS)


class Translated:
    """A draft with another tokenizer as a model of the target's ids, which allows no token but its guess."""

    def __init__(self, drafter: TranslatedDrafter, target: Reader) -> None:
        self._drafter = drafter
        self.context, self.vocabulary = target.context, target.vocabulary
        self.tokens: list[int] = []

    def score(self, text: list[int], n: int = 1) -> Logits:
        self.tokens = list(text)
        logits = np.full((1, self.vocabulary), -np.inf, np.float32)
        logits[0, self._drafter.guess(text, 1) or [0]] = 0
        return self._drafter.xp.asarray(logits)


class WholeText(Window):
    """For a draft that makes its own prompt, and so can't be shown a part of the target's."""

    def view(self, text: list[int], affordable: int) -> list[int]:
        return text
