"""The array code on a tuned backend's weights: what a model runs on if its pass can't be recorded.

Every array that the transformer sees is a real one, NumPy's or CuPy's, and its cache has the plain
layout. Only the two operations that read the weights go to the kernels, so that the weights needn't
be held a second time in float32.
"""

from dataclasses import replace

import numpy as np

from minispec.ops.arrays import Array
from minispec.ops.backend import Ops
from minispec.ops.edits import edited_operations
from minispec.ops.matrix import Matrix
from minispec.ops.tuned import TunedOps


class EagerOps(Ops):
    tuned = True
    backend: TunedOps

    def __init__(self, backend: TunedOps) -> None:
        super().__init__(backend.xp)
        self.backend, self.name, self.loaders = backend, backend.name, backend.loaders
        self.edited = edited_operations(Ops)
        self._latest: tuple[Matrix, Array, Array] | None = None

    def embed(self, table: Matrix, tokens: Array) -> Array:
        if "embed" in self.edited:
            return super().embed(table, tokens)
        tokens = self.xp.arange(table.outputs, dtype=np.int32)[tokens]  # any index that NumPy takes, checked
        return self.backend.embed(table, tokens.reshape(-1)).copy().reshape(*tokens.shape, table.inputs)

    def linear(self, x: Array, matrix: Matrix) -> Array:
        if "linear" in self.edited or x.shape[-1] != matrix.inputs or not x.size:  # NumPy words the error
            return super().linear(x, matrix)
        y = self._product(x.astype(np.float32, order="C").reshape(-1, matrix.inputs), matrix.whole or matrix)
        return y[:, matrix.first : matrix.first + matrix.outputs].copy().reshape(*x.shape[:-1], matrix.outputs)

    def pack(self, weight: np.ndarray, bias: np.ndarray | None = None, int8: bool = False) -> Matrix:
        packed = self.backend.pack(weight, bias, int8)

        def unpack() -> Array:
            copy = self.backend.embed(packed, self.xp.arange(packed.outputs, dtype=np.int32)).copy()
            if self.xp is np:
                copy.flags.writeable = False  # the kernels wouldn't see a change
            return copy

        return replace(packed, unpack=unpack)

    def round(self, matrix: Matrix) -> Matrix:
        return replace(self.backend.round(matrix), unpack=lambda: matrix.weight)

    def _product(self, x: Array, matrix: Matrix) -> Array:
        """q, k and v come from one product, so it is kept while x is the same. A GPU would be waited for to compare."""
        latest = self._latest
        if latest is None or latest[0] is not matrix or self.xp is not np or not np.array_equal(latest[1], x):
            latest = self._latest = matrix, x, self.backend.linear(x, matrix)
        return latest[2]
