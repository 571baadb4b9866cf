"""A prompt that has been checked and tokenized, with its options."""

from dataclasses import dataclass, replace
from typing import Any

from minispec.engine.options import Options
from minispec.sampling import Sampling
from minispec.text.prompt import Prompt


@dataclass(frozen=True)
class Request:
    prompt: Prompt  # as the user gave it
    tokens: list[int]
    options: Options
    context: int  # the target's
    seconds: float  # spent on tokenizing, which counts towards the first token's wait

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.options.temperature, self.options.top_k, self.options.top_p, self.options.min_p)

    @property
    def end(self) -> int:
        """The length that the text may reach, with the prompt."""
        return min(len(self.tokens) + self.options.max_tokens, self.context)

    def changed(self, **options: Any) -> "Request":
        """The same tokens under other options, such as another seed or drafter."""
        return replace(self, options=replace(self.options, **options))
