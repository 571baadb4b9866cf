"""Training data: texts that the target writes or reads, many at a time, with its hidden states at every token."""

from collections.abc import Callable, Iterator, Sequence, Set
from copy import copy
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from minispec.model.cache import shared_prefix
from minispec.model.transformer import Transformer
from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.backend import Ops
from minispec.ops.matrix import Matrix
from minispec.sampling import softmax
from minispec.text.prompt import Prompt
from minispec.text.tokenizer import Tokenizer

LENGTH, LONGEST = 192, 1024  # tokens in a text, and in one with a long prompt
ANSWER_TEMPERATURE = 0.7  # between greedy decoding and sampling, for the head must serve both
LONGEST_QUESTION = 64
OPENINGS = (  # of the questions that a chat model writes for itself
    *("What", "What is", "How", "How do I", "How many", "Why", "Who", "When", "Where", "Which", "Is", "Can you"),
    *("Could you", "Please", "I", "I am", "I need", "My", "We", "You are", "The", "A", "In", "If", "Given", "Here is"),
    *("Suppose", "Imagine", "Write", "Write a", "Create", "Give", "List", "Explain", "Describe", "Compare", "Tell me"),
    *("Help me", "Rewrite", "Summarize", "Translate", "Find", "Solve", "Implement", "Suggest", "Read", "Consider"),
)


class Text(NamedTuple):
    tokens: np.ndarray  # [length]
    hidden_states: np.ndarray  # [length, 3·hidden], each of the three normalised, so that float16 holds it
    counted: np.ndarray  # [length] bool: the tokens that α is measured on, which a template's and a prompt's aren't


class Next(NamedTuple):
    """A text's next token: given, or else for the target to draw."""

    token: int | None = None
    temperature: float = 1.0
    counted: bool = False


class Turns(NamedTuple):
    """The ids that a chat template puts around what a user says."""

    before_first: list[int]
    before_later: list[int]
    after: list[int]
    openings: list[list[int]]


def turns_of(encode: Callable[[Prompt], list[int]], tokenizer: Tokenizer, eos: Set[int]) -> Turns:
    """Two conversations that differ only in the user's last words show what the template puts around them."""

    def around(earlier: list[dict[str, str]]) -> tuple[list[int], list[int]]:
        a, b = (encode([*earlier, {"role": "user", "content": word}]) for word in ("What", "How"))
        return a[: shared_prefix(a, b)], a[len(a) - shared_prefix(a[::-1], b[::-1]) :]

    first, after = around([])
    later, _ = around([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}])
    answer_ends = max((i + 1 for i, token in enumerate(later) if token in eos), default=0)
    return Turns(first, later[answer_ends:], after, [tokenizer.from_bytes(words.encode()) for words in OPENINGS])


@dataclass(frozen=True)
class Source:
    """What texts are made from. Each of `prompts` is continued, or is read as it is if it fills a text."""

    prompts: Sequence[Sequence[int]] | np.ndarray
    eos: Set[int]
    turns: Turns | None = None  # for a chat model
    length: int = LENGTH

    def script(self, text: list[int], rng: np.random.Generator) -> Iterator[Next]:
        """What comes next in `text`, which the caller extends after each answer."""
        prompt = self.prompts[int(rng.integers(len(self.prompts)))]
        yield from (Next(int(token), counted=len(prompt) == self.length) for token in prompt)
        if self.turns is None:
            yield from repeat(Next(counted=True))
            return
        if not text:
            # The first turn may begin with a long system message, which would be the same in every text.
            before = self.turns.before_first if rng.random() < 0.2 else self.turns.before_later
            yield from self._question(text, before, self.turns, rng)
        while True:
            yield from self._until_eos(text, Next(None, ANSWER_TEMPERATURE, counted=True), self.length)
            yield from self._question(text, self.turns.before_later, self.turns, rng)

    def _question(self, text: list[int], before: list[int], turns: Turns, rng: np.random.Generator) -> Iterator[Next]:
        """The target plays the user too, from an opening word."""
        yield from map(Next, before + turns.openings[rng.integers(len(turns.openings))])
        yield from self._until_eos(text, Next(), LONGEST_QUESTION)
        yield from map(Next, turns.after[1:] if text[-1:] == turns.after[:1] else turns.after)

    def _until_eos(self, text: list[int], drawn: Next, limit: int) -> Iterator[Next]:
        for _ in range(limit):
            yield drawn
            if text[-1] in self.eos:
                return


class ManyTexts(Ops):
    """Each row is the next token of another text. To attention, that is one row with many times the heads."""

    def __init__(self, backend: Ops) -> None:
        super().__init__(backend.xp)
        self._backend = copy(backend)  # only it can read the weights; each thread needs its own

    def embed(self, table: Matrix, tokens: Array) -> Array:
        return self._backend.embed(table, tokens)

    def linear(self, x: Array, matrix: Matrix) -> Array:
        return self._backend.linear(x, matrix)

    def store(self, k: Array, v: Array, rows: Rows, kv: KV) -> None:
        super().store(k.reshape(1, -1, k.shape[-1]), v.reshape(1, -1, v.shape[-1]), rows, kv)

    def attention(self, q: Array, rows: Rows, kv: KV) -> Array:
        return super().attention(q.reshape(1, -1, q.shape[-1]), rows, kv).reshape(len(q), -1)


def write(
    target: Transformer,
    layers: tuple[int, ...],
    source: Source,
    count: int,
    rng: np.random.Generator,
    stopped: Callable[[], bool],
) -> tuple[list[Text], np.ndarray]:
    """`count` texts, or none if it is `stopped`; and the sum of all the distributions p along them, [vocabulary]."""
    config, xp, length = target.config, target.ops.xp, source.length
    model = replace(target, ops=ManyTexts(target.ops))
    cache = [model.ops.new_kv(count * config.kv_heads, length, config.head_dim) for _ in model.layers]
    texts: list[list[int]] = [[] for _ in range(count)]
    running = [source.script(text, rng) for text in texts]
    hidden_states = np.zeros((count, length, len(layers) * config.hidden), np.float16)
    counted = np.zeros((count, length), bool)
    logits = xp.zeros((count, target.output.outputs), np.float32)
    usage = xp.zeros(target.output.outputs, np.float32)
    for position in range(length):
        if stopped():
            return [], on_host(usage)
        wanted = [next(script) for script in running]
        p = softmax(logits / xp.asarray([[each.temperature] for each in wanted], np.float32))
        usage += p.sum(axis=0)
        cumulative = p.cumsum(axis=1)
        drawn = (cumulative / cumulative[:, -1:] <= xp.asarray(rng.random((count, 1), np.float32))).sum(axis=1)
        for text, each, token in zip(texts, wanted, drawn.tolist(), strict=True):
            text.append(token if each.token is None else each.token)
        counted[:, position] = [each.counted for each in wanted]

        rows = model.rows([0], position)._replace(tokens=np.array([text[-1] for text in texts], np.int32))
        states: list[Array] = []
        logits = model.ops.compile(model.forward)(rows._replace(hand_out=states.append), cache, count)
        normed = [model.ops.rms_norm(states[layer], 1, config.eps) for layer in layers]
        hidden_states[:, position] = on_host(model.ops.concatenate(normed))
    # A view would keep all these texts in memory until the last of them is dropped.
    written = [Text(np.array(text, np.int32), hidden_states[i].copy(), counted[i]) for i, text in enumerate(texts)]
    return written, on_host(usage)


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()
