"""A head as it learns: its first weights, the loss over three unrolled steps, and the optimiser."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from minispec.head.backward import Tape, Tensor
from minispec.head.folder import assemble, head_shapes
from minispec.head.texts import Text, on_host
from minispec.model.config import Settings
from minispec.model.transformer import Transformer
from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.matrix import Matrix
from minispec.sampling import softmax

DEPTHS = 3  # the guesses of a round that training unrolls
DEPTH_WEIGHT = 0.8  # each counts this much as the one before, for it matters only if that one was accepted
UNROLLED = 0.25  # the share of the texts that are; the others teach the first guess alone, at a third of the cost
MOMENTUM = 0.85
WEIGHT_DECAY = 0.1
LONGEST_GAP = 1000  # positions
WARM_UP = 5  # steps


def first_weights(settings: Settings, target: Transformer, rng: np.random.Generator) -> dict[str, np.ndarray]:
    weights = {}
    for name, shape in head_shapes(settings).items():
        if len(shape) == 1:
            weights[name] = np.ones(shape, np.float32)
        elif "o_proj" in name or "down_proj" in name:  # so the layer starts by adding nothing
            weights[name] = np.zeros(shape, np.float32)
        else:
            weights[name] = 0.8 * shape[1] ** -0.5 * rng.standard_normal(shape, np.float32)
    # A row's own token reaches it only through attention. With keys equal to queries, it starts by attending to itself.
    weights["layers.0.self_attn.q_proj.weight"] *= 1.6
    weights["layers.0.self_attn.k_proj.weight"] = weights["layers.0.self_attn.q_proj.weight"].copy()
    weights["norm.weight"] = on_host(target.final_gain).copy()
    return weights


class Learner:
    """The embedding and the output layer are the target's, and aren't trained. Learners may share `weights`."""

    def __init__(
        self, settings: Settings, target: Transformer, weights: dict[str, Array], token_ids: np.ndarray
    ) -> None:
        self.target, self.xp, self.tape = target, target.ops.xp, Tape(target.ops)
        self.weights = {name: Tensor(self.tape, value) for name, value in weights.items()}

        def matrices(*names: str) -> list[Matrix]:
            tensors = [self.weights[f"{name}.weight"] for name in names]
            return [Matrix(tensor, None, tensor.shape[0], tensor.shape[1]) for tensor in tensors]

        vector = self.weights.__getitem__
        self.head = assemble(settings, self.tape, matrices, vector, target.embedding, target.output, token_ids)
        self.use_tokens(token_ids)

    def use_tokens(self, token_ids: np.ndarray) -> None:
        """The output layer is rows of the target's, so its vocabulary can change as training goes."""
        rows = self.target.ops.embed(self.target.output, self.xp.asarray(token_ids, np.int32))
        self.head = replace(self.head, output=Matrix(rows, None, *rows.shape), token_ids=token_ids)

    def unroll(self, text: Text, positions: np.ndarray | None = None) -> Iterator[tuple[Tensor, slice]]:
        """A round from every token of the text at once: the logits at each depth, and the tokens that they follow.

        As in decoding, a guess sees the real rows up to its root, and its own chain.
        """
        xp, head, n = self.xp, self.head, len(text.tokens) - DEPTHS
        positions = np.arange(len(text.tokens)) if positions is None else positions
        state = head.combine(xp.asarray(text.hidden_states[:n].astype(np.float32)))
        cache = [KV([], [])]
        for depth in range(DEPTHS):
            span = slice(1 + depth, 1 + depth + n)
            visible = np.hstack([np.tri(n, dtype=bool), *[np.eye(n, dtype=bool)] * depth])
            angles = positions[span, None].astype(np.float32) * head.config.frequencies
            rows = Rows(*map(xp.asarray, (text.tokens[span], positions[span], visible, np.cos(angles), np.sin(angles))))
            logits, state = head.forward(rows, cache, n, state)
            yield logits, span

    def final_states(self, text: Text) -> Array:
        """What the target's output layer read. The late hidden state is the last layer's, so p costs no pass."""
        last = text.hidden_states[:, -self.target.config.hidden :]
        return self.xp.asarray(last.astype(np.float32)) * self.target.final_gain

    def practise(self, text: Text, rng: np.random.Generator) -> dict[str, Array]:
        """The gradients for one text, as training takes them."""
        # The texts are short. A gap in their positions teaches the head to attend over the distances of long ones.
        positions = np.arange(len(text.tokens))
        positions[rng.integers(len(positions)) :] += rng.integers(LONGEST_GAP) * (rng.random() < 0.3)
        return self.gradients(text, DEPTHS if rng.random() < UNROLLED else 1, positions)

    def gradients(self, text: Text, depths: int = DEPTHS, positions: np.ndarray | None = None) -> dict[str, Array]:
        """Of the cross-entropy from p to q, whose gradient with respect to the logits is q − p."""
        for weight in self.weights.values():
            weight.gradient = None
        p = softmax(self.final_states(text) @ self.head.output.weight.T)
        for depth, (logits, span) in enumerate(islice(self.unroll(text, positions), depths)):
            logits.add_gradient((softmax(logits.value) - p[span]) * (DEPTH_WEIGHT**depth / len(logits)))
        self.tape.backward()
        return {name: weight.gradient for name, weight in self.weights.items()}

    def measure(self, texts: list[Text]) -> tuple[list[float], list[float]]:
        """α at each depth, given that the guesses before were accepted: at temperature 1, and greedy."""
        xp, sums, counts = self.xp, np.zeros((2, DEPTHS)), np.zeros(DEPTHS)
        token_ids = xp.asarray(self.head.token_ids)
        for text in texts:
            p = softmax(self.target.ops.linear(self.final_states(text), self.target.output))
            counted = np.append(text.counted[1:], text.counted[-1])  # each p is for the next token
            for depth, (logits, span) in enumerate(self.unroll(text)):
                q = softmax(logits.value)
                sampled = xp.minimum(p[span][:, token_ids], q).sum(axis=1)
                greedy = p[span].argmax(axis=1) == token_ids[q.argmax(axis=1)]
                sums[:, depth] += [on_host(each)[counted[span]].sum() for each in (sampled, greedy)]
                counts[depth] += counted[span].sum()
            self.tape.notes.clear()
        sampled, greedy = (sums / np.maximum(counts, 1)).round(4).tolist()
        return sampled, greedy


class Muon:
    """A matrix moves by its mean gradient, made orthogonal, so that rare directions learn as fast as common ones.

    Here that learns several times as fast as Adam, which the gains still use.
    """

    def __init__(self, weights: dict[str, Array]) -> None:
        self._weights, self._steps = weights, 0
        self._means = {name: np.zeros_like(weight) for name, weight in weights.items()}
        self._squares = {name: np.zeros_like(weight) for name, weight in weights.items() if weight.ndim == 1}

    def step(self, gradients: list[dict[str, Array]], rate: float, each: Callable[..., Any] = map) -> None:
        """Change the weights in place. `each` may be a pool's `map`."""
        self._steps += 1
        rate *= min(1, self._steps / WARM_UP)

        def update(name: str) -> None:
            weight, mean = self._weights[name], self._means[name]
            gradient = sum((other[name] for other in gradients[1:]), gradients[0][name])
            mean += (1 - MOMENTUM) * (gradient - mean)
            if weight.ndim == 2:
                direction = orthogonal(MOMENTUM * mean + (1 - MOMENTUM) * gradient)
                weight *= 1 - rate * WEIGHT_DECAY
                weight -= rate * 0.2 * max(weight.shape) ** 0.5 * direction  # as large a step as Adam's
            else:
                square = self._squares[name]
                square += max(0.02, 1 / self._steps) * (gradient * gradient - square)
                weight -= rate * mean / (np.sqrt(square) + 1e-8)

        list(each(update, self._weights))


def orthogonal(matrix: Array) -> Array:
    """The matrix with every singular value near 1. Each Newton-Schulz step applies one polynomial to them all."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonal(matrix.T).T
    x = matrix / (np.sqrt((matrix * matrix).sum()) + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x
