"""The weights of a linear layer: as the array code reads them, and as a backend stores them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True, eq=False)
class Matrix:
    stored: Any  # laid out as the backend that packed it likes
    bias: Any | None  # [outputs]
    outputs: int
    inputs: int
    scale: Any | None = None  # what the whole numbers of a rounded matrix are multiplied by
    rounded: bool = False  # as in rounding.py; without this, a `scale` means int8.py

    # q, k and v are stored as one matrix, which a kernel reads in one go. So are gate and up.
    whole: "Matrix | None" = None  # what this matrix is a part of
    first: int = 0  # where its outputs begin there

    unpack: Callable[[], Any] | None = None  # needed if `stored` isn't `weight`

    @cached_property
    def weight(self) -> Any:
        """[outputs, inputs] in float32. A tuned backend makes this copy only if an edited pass asks for it."""
        if self.whole is not None:
            return self.whole.weight[self.first : self.first + self.outputs]
        return self.stored if self.unpack is None else self.unpack()

    def part(self, first: int, outputs: int) -> "Matrix":
        bias = None if self.bias is None else self.bias[first : first + outputs]
        return Matrix(None, bias, outputs, self.inputs, whole=self, first=first)
