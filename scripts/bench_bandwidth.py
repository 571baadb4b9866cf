"""How fast plain decoding reads its weights, beside NumPy's matrix-vector product in the same run."""

import statistics
import time

import numpy as np

from minispec.cli.flags import ModelFlags, command
from minispec.cli.terminal import new_app, run
from minispec.decode import plain
from minispec.engine.options import Options
from minispec.model.cache import Reader
from minispec.sampling import Sampling


def bandwidth(models: ModelFlags, turns: int = 15) -> None:
    pair = models.open(with_draft=False).pair
    steps = plain(Reader(pair.target), pair.encode("Tell me a long story.", Options()), Sampling(), seed=0)
    next(steps)
    matrix, vector = np.ones((65536, 4096), np.float32), np.ones(4096, np.float32)
    jobs = [(lambda: next(steps), pair.target_checkpoint.bytes), (lambda: matrix @ vector, matrix.nbytes)]
    rates: list[list[float]] = [[], []]
    for _ in range(turns):
        for (job, size), rate in zip(jobs, rates, strict=True):
            time.sleep(0.3)  # BLAS threads spin for a while after a product
            start = time.perf_counter()
            for _ in range(5):
                job()
            rate.append(5 * size / (time.perf_counter() - start) / 1e9)
    ours, numpys = map(statistics.median, rates)
    print(f"plain decoding {ours:.1f} GB/s, NumPy {numpys:.1f} GB/s: {ours / numpys:.0%}")


if __name__ == "__main__":
    app = new_app()
    app.command(help=__doc__)(command(bandwidth))
    run(app, "bench_bandwidth.py")
