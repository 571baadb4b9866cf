"""v against the number of tokens in a pass, in array code and in the tuned kernels.

Array code holds weights in float32, at twice their size. So only the target's first layers and its
output layer are timed: enough weights to overflow any cache, and more layers would cost alike.
"""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from minispec.engine.pair import Pair
from minispec.lab.results import RowCosts
from minispec.model.cache import Reader
from minispec.model.timing import first_layers, pass_seconds
from minispec.model.weights import build
from minispec.ops.choose import choose

ROWS = range(1, 17)
REPEATS = 5


def backends(pair: Pair) -> tuple[str, str]:
    """The tuned one first: BLAS leaves its threads spinning, which would slow whatever came next."""
    return ("cpu", "numpy") if pair.ops.name in ("cpu", "numpy") else ("cuda", "cupy")


def time_rows(pair: Pair, backend: str, weights: int, threads: int | None) -> RowCosts:
    config, checkpoint = pair.config, pair.target_checkpoint
    depth, weights = first_layers(config, weights)
    with threadpool_limits(threads, "blas"):
        if backend == pair.ops.name:
            model = replace(pair.target, layers=pair.target.layers[:depth])
        else:
            ops = choose(backend, threads, lambda line: None)
            model = build(replace(config, layers=depth), checkpoint.tensor, ops, pair.vocabulary)
        reader = Reader(model)
        seconds = pass_seconds([(reader, rows) for rows in ROWS], [], REPEATS)
    return RowCosts(backend=backend, tuned=model.ops.tuned, layers=depth, weights=weights, seconds=seconds)
