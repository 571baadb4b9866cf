"""A head reading one text. To the loops it is a draft model like any other."""

from collections.abc import Iterable

import numpy as np

from minispec.head.model import Head
from minispec.model.cache import CHUNK, Reader, shared_prefix
from minispec.model.hidden import HiddenStates
from minispec.ops.arrays import Array
from minispec.ops.runner import Runner
from minispec.sampling import Logits


class HeadDraft:
    """Row i of its KV cache is token i + 1 with the state after token i. The first token has no row."""

    def __init__(self, model: Head, target: Reader) -> None:
        self.model, self._target = model, target
        self.context, self.vocabulary = min(model.config.context, target.context), target.vocabulary
        self.tokens: list[int] = []
        self.runner = Runner(model)
        self._hidden_states = HiddenStates(target, model.target_layers)
        self._token_ids = model.ops.xp.asarray(model.token_ids)
        self._real = 0  # so many rows were made from the target's states, and the others from the head's own
        self._states: dict[int, Array] = {}  # the head's own, after the last real row and after each guess

    def score(self, text: list[int], n: int = 1) -> Logits:
        """The logits are −inf outside the head's vocabulary, so q is exactly 0 there."""
        rows = len(text) - 1
        real = min(shared_prefix(self._target.tokens, text), rows)
        if real == 0:  # there is no state to go by
            return self._spread(self.model.ops.xp.zeros((n, len(self._token_ids)), np.float32))
        row = min(shared_prefix(self.tokens, text) - 1, rows - n)
        if real != self._real:  # the target has since scored some guesses, and its states replace the head's
            row, self._states = min(row, self._real, real - 1), {}
        row, self._real, found = max(row, 0), real, []
        self.roll_back(row + 1)
        while row < rows:
            end = min(row + CHUNK, real) if row < real else row + 1
            if row < real:
                state = self.model.combine(self._hidden_states[row:end].reshape(end - row, -1))
            else:
                state = self._states[row - 1]
            scored = max(1, end - max(row, rows - n))
            logits, state = self.runner.run(self.model, self.model.rows(text[row + 1 : end + 1], row), scored, state)
            self._states[end - 1], self.tokens, row = state[-1:], text[: end + 1], end
            found.append(logits)
        return self._spread(np.concatenate([found[0][:1]] * (n - rows) + found)[-n:])

    def roll_back(self, length: int) -> None:
        del self.tokens[length:]

    def reserve(self, slots: int) -> None:
        self.runner.reserve(slots)

    def warm_up(self, shapes: Iterable[tuple[int, int]]) -> None:
        xp = self.model.ops.xp
        for rows, n in shapes:
            state = self.model.combine(xp.zeros((rows, self.model.fc.inputs), np.float32))
            logits, _ = self.runner.run(self.model, self.model.rows([0] * rows, len(self.tokens)), n, state)
            self._spread(np.concatenate([logits]))

    def _spread(self, logits: Array) -> Logits:
        """From the head's vocabulary to the target's."""
        spread = self.model.ops.xp.full((len(logits), self.vocabulary), -np.inf, np.float32)
        spread[:, self._token_ids] = logits
        return spread
