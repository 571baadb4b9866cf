"""Before a GPU is trusted with a model, a small random one must come out as it does in the array code.

It goes from end to end, and so meets every kernel: a prompt, a tree, the int8 draft and the self-draft.
"""

import zlib

import ml_dtypes
import numpy as np

from minispec.model.cache import Reader
from minispec.model.checkpoint import tensor_shapes
from minispec.model.config import Config
from minispec.model.self_draft import SelfDraft, rounded_copy
from minispec.model.weights import build
from minispec.ops.backend import Ops
from minispec.ops.cuda.device import NoGpu, first_line

PROMPT = [token % 23 for token in range(70)]  # too long for a graph
TREE = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 1]], bool)
TOLERANCES = {"the int8 draft": 0.1, "the self-draft": 0.1}  # their kernels round the activations too


def check(ops: Ops) -> None:
    for head_norm in (False, True):  # with it, as in Qwen3, RoPE has a kernel of its own
        expected = _run(Ops(), head_norm)
        try:
            actual = _run(ops, head_norm)
        except Exception as error:  # the compiler's, the driver's or CuPy's
            raise NoGpu(f"the CUDA kernels don't run here: {first_line(error)}") from error
        for part, numbers in expected.items():
            if not np.allclose(actual[part], numbers, rtol=0, atol=TOLERANCES.get(part, 1e-3)):
                raise NoGpu(f"the CUDA kernels disagree with the array code on this GPU, in {part}")


def _run(ops: Ops, head_norm: bool) -> dict[str, list]:
    frequencies = np.geomspace(1, 0.01, 8, dtype=np.float32)
    config = Config(24, 32, 32, 1 if head_norm else 2, 2, 1, 16, 512, frequencies, tied=True, head_norm=head_norm)
    shapes = tensor_shapes(config)

    def tensor(name: str) -> np.ndarray:
        values = np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.15, shapes[name])
        return (values + ("norm" in name)).astype(ml_dtypes.bfloat16)

    target = Reader(build(config, tensor, ops, config.vocabulary))
    found = {"a prompt": target.score(PROMPT[: 3 if head_norm else None], 2).tolist()}
    if head_norm:
        return found
    found["a tree"] = target.read([1, 2, 3], 3, TREE).tolist()
    target.keep(len(PROMPT), [len(PROMPT), len(PROMPT) + 2])
    logits = target.score([*PROMPT, 1, 3, 4])
    found["the path that was kept"] = logits.tolist()
    found["the best tokens"] = [list(ops.top(logits.astype(dtype), 3)[0].items()) for dtype in (np.float32, np.float64)]
    found["SiLU by itself"] = ops.silu(logits).tolist()
    found["the self-draft"] = SelfDraft(target, rounded_copy(target.model)).score([*target.tokens, 5]).tolist()
    found["the int8 draft"] = Reader(build(config, tensor, ops, config.vocabulary, int8=True)).score([1, 2], 2).tolist()
    return found
