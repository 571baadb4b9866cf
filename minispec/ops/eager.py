"""The array code on a tuned backend's weights: what an edited transformer runs on.

Every array that the transformer sees is a real NumPy array, even on a GPU, and its cache has the
plain layout. Only the two operations that read the weights go to the kernels, so that the weights
needn't be held a second time in float32.
"""

from dataclasses import replace

import numpy as np

from minispec.ops.arrays import Array, Rows
from minispec.ops.backend import Forward, Ops
from minispec.ops.edits import is_edited
from minispec.ops.matrix import Matrix


class EagerOps(Ops):
    tuned = True

    def __init__(self, backend: Ops) -> None:
        super().__init__(np)
        self.backend, self.name, self.loaders = backend, backend.name, backend.loaders
        self._latest: tuple[Matrix, np.ndarray, np.ndarray] | None = None

    def embed(self, table: Matrix, tokens: Array) -> Array:
        if is_edited(Ops, "embed"):
            return super().embed(table, tokens)
        tokens = np.arange(table.outputs, dtype=np.int32)[tokens]  # any index that NumPy takes, checked
        return self._rows_of(table, tokens.reshape(-1)).reshape(*tokens.shape, table.inputs)

    def linear(self, x: Array, matrix: Matrix, residual: Array | None = None) -> Array:
        if is_edited(Ops, "linear") or x.shape[-1] != matrix.inputs or not x.size:  # NumPy words the error
            return super().linear(x, matrix, residual)
        y = self._product(np.array(x, np.float32, order="C").reshape(-1, matrix.inputs), matrix.whole or matrix)
        y = y[:, matrix.first : matrix.first + matrix.outputs].copy().reshape(*x.shape[:-1], matrix.outputs)
        return y if residual is None else residual + y

    def pack(self, weight: np.ndarray, bias: np.ndarray | None = None, int8: bool = False) -> Matrix:
        packed = self.backend.pack(weight, bias, int8)

        def unpack() -> np.ndarray:
            copy = self._rows_of(packed, np.arange(packed.outputs, dtype=np.int32))
            copy.flags.writeable = False  # the kernels wouldn't see a change
            return copy

        return replace(packed, unpack=unpack)

    def round(self, matrix: Matrix) -> Matrix:
        return replace(self.backend.round(matrix), unpack=lambda: matrix.weight)

    def compile(self, forward: Forward) -> Forward:
        def run(rows: Rows, cache: list, n: int) -> Array:
            return self.backend.xp.asarray(forward(rows, cache, n))

        return run

    def _rows_of(self, table: Matrix, tokens: np.ndarray) -> np.ndarray:
        return self._on_host(self.backend.embed(table, self.backend.xp.asarray(tokens)))

    def _product(self, x: np.ndarray, matrix: Matrix) -> np.ndarray:
        """q, k and v come from one product, so it is kept for as long as x and the matrix are the same."""
        latest = self._latest
        if latest is None or latest[0] is not matrix or not np.array_equal(latest[1], x):
            latest = self._latest = matrix, x, self._on_host(self.backend.linear(self.backend.xp.asarray(x), matrix))
        return latest[2]

    def _on_host(self, array: Array) -> np.ndarray:
        return array.copy() if self.backend.xp is np else array.get()
