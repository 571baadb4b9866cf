"""Getting `auto` ready for a request: which drafts are worth loading, and what is done before the clock starts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from minispec.auto.acceptance import Acceptance
from minispec.auto.loop import coupled
from minispec.auto.planner import Planner, Request
from minispec.auto.timings import MOST_ROWS, Timings
from minispec.auto.window import LARGEST, Window
from minispec.decode import Round
from minispec.model.cache import Reader
from minispec.model.self_draft import SelfDraft
from minispec.ops.cuda.graphs import SIZES

REPAID_AFTER = 24  # tokens: an engine that has been asked for fewer loses more by loading a draft than it gains
SECOND_REPAID_AFTER = 256  # the same for the self-draft beside a small draft, to which it adds less
TOO_DEAR = 0.7  # a draft with this share of the target's bytes costs as much as its guesses are worth


@dataclass(frozen=True)
class Drafts:
    """What a request may guess with. Calling either function loads that draft."""

    draft: Callable[[], Any]  # a Reader, or something that answers to the same calls
    self_draft: Callable[[], SelfDraft | None]  # None if there is no room for it
    whole_text: bool = False  # the draft can't be shown a part of the text: it is a head, or has another tokenizer


class Auto:
    """What an engine's requests share."""

    def __init__(self, timings: Timings) -> None:
        self.timings, self.acceptance = timings, Acceptance()
        self.loads_all = False  # even for a short request, as a run that is timed or recorded needs

    def rounds(self, target: Reader, drafts: Drafts, prompt: list[int], request: Request, end: int) -> Iterator[Round]:
        tokens, draft, window = end - len(prompt), None, None
        if self._worth_loading("draft", tokens, REPAID_AFTER):
            window = Window(draft := drafts.draft(), drafts.whole_text)
        repaid_after = REPAID_AFTER if window is None else SECOND_REPAID_AFTER
        self_draft = drafts.self_draft() if self._worth_loading("self", tokens, repaid_after) else None
        if draft is not None:
            draft.reserve(min(len(prompt), LARGEST) + min(tokens, 256))
        if request.ops.tuned and request.ops.xp is not np:
            capture_passes(target, draft, self_draft)
        planner = Planner(self.timings, window, request, self_draft, self.acceptance)
        return coupled(target, planner, prompt, request.sampling, request.seed, end)

    def _worth_loading(self, model: str, tokens: int, repaid_after: int) -> bool:
        repaid = self.loads_all or self.timings.tokens + tokens >= repaid_after
        return repaid and self.timings.sizes.get(model, np.inf) < TOO_DEAR


def capture_passes(target: Reader, draft: Reader | None, self_draft: SelfDraft | None) -> None:
    """On a GPU, capturing a new shape of pass takes longer than the pass, and in a round would mislead the planner."""
    trees = [(rows, rows) for rows in SIZES if rows <= MOST_ROWS]
    target.warm_up(trees)
    if self_draft is not None:
        target.warm_up(trees, self_draft.model)
    if draft is not None:
        draft.warm_up((rows, 1) for rows in SIZES if rows <= 2 * MOST_ROWS)
