"""Running a pass: its launches one behind the operations, and short passes replayed as CUDA graphs.

A decode step is some 150 kernels of a few microseconds, and Python takes longer than that to launch
each. So the transformer is run once, only to list its launches, and that list is captured. Nothing is
allocated, compiled or copied during a capture.

A capture takes longer than a step, so there are few: a graph for 8 rows serves any pass of up to 8, with
padding in front. The kernels read from device memory how many rows exist, and skip the others.
"""

from collections import Counter
from collections.abc import Callable
from itertools import accumulate
from types import ModuleType

import numpy as np

from minispec.ops.arrays import Array, Rows
from minispec.ops.cuda.kernels import Launch, bind

SIZES = 8, 16, 32, 64  # a longer pass is launched kernel by kernel, and the card works while Python lists
SCORED = 16  # rows whose logits a graph makes, unless more are asked for
TURNS = 8  # an activation is dead before this many more of its width are made: none outlives half a layer


class Pass:
    """Holds back its latest launch, so that the next operation can fuse with it."""

    def __init__(self, cupy: ModuleType) -> None:
        self._cupy = cupy
        self._held: Launch | None = None
        self.live: Array | None = None  # [1]: how many rows exist, if some may be padding
        self.scratch: tuple[Array, ...] = ()  # attention's, which all layers share

    def empty(self, rows: int, columns: int, dtype: type = np.float32) -> Array:
        return self._cupy.empty((rows, columns), dtype)

    def add(self, launch: Launch) -> None:
        self.flush()
        self._held = launch

    def take_back(self, kernel: str, output: Array) -> Launch | None:
        """The latest launch, if it is `kernel` making `output`, which will then never be written."""
        held = self._held
        if held is None or held.kernel != kernel or held.makes is not output:
            return None
        self._held = None
        return held

    def flush(self) -> None:
        if self._held is not None:
            self._run(bind(self._cupy, self._held))
            self._held = None

    def _run(self, call: Callable[[], None]) -> None:
        call()


class Graph(Pass):
    """A pass whose launches are kept. They read `rows`, which lies in one buffer, so one copy sets a step up."""

    def __init__(self, cupy: ModuleType, size: int, like: Rows) -> None:
        super().__init__(cupy)
        self._buffers: dict[tuple[object, ...], Array] = {}
        self._made: Counter[tuple[object, ...]] = Counter()
        self._calls: list[Callable[[], None]] = []  # they keep alive every array that the graph points into
        parts = [np.empty((size, *array.shape[1:]), array.dtype) for array in like]
        parts = [*Rows(*parts)._replace(visible=np.empty((size, size), bool)), np.empty(1, np.int32)]
        *starts, end = accumulate((-(-part.nbytes // 16) * 16 for part in parts), initial=0)
        self._host, self._device = np.zeros(end, np.uint8), cupy.empty(end, np.uint8)

        def cut(buffer: Array) -> tuple[Rows, Array]:
            *rows, live = (
                buffer[at : at + part.nbytes].view(part.dtype).reshape(part.shape)
                for at, part in zip(starts, parts, strict=True)
            )
            return Rows(*rows), live

        self._staged, self._staged_live = cut(self._host)
        self.rows, self.live = cut(self._device)

    def empty(self, rows: int, columns: int, dtype: type = np.float32) -> Array:
        kind = rows, columns, dtype
        self._made[kind] += 1
        key = kind, self._made[kind] % TURNS
        if key not in self._buffers:
            self._buffers[key] = super().empty(rows, columns, dtype)
        return self._buffers[key]

    def take_back(self, kernel: str, output: Array) -> Launch | None:
        launch, kind = super().take_back(kernel, output), (*output.shape, np.float32)
        if launch is not None and self._buffers[kind, self._made[kind] % TURNS] is output:
            self._made[kind] -= 1  # the next of its kind can have its buffer
        return launch

    def _run(self, call: Callable[[], None]) -> None:
        self._calls.append(call)

    def capture(self, logits: Array) -> None:
        self._logits = logits
        # The default stream can't be captured, and a blocking one would be spoilt by other threads' work.
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for call in self._calls:
                    call()
            finally:
                self._graph = stream.end_capture()

    def replay(self, rows: Rows, n: int) -> Array:
        """On the current stream, and so in order with all else that CuPy does."""
        self._staged_live[0] = len(rows.tokens)
        self._staged.slots[:] = -1
        for staged, array in zip(self._staged, rows, strict=True):
            corner = tuple(slice(-length, None) for length in array.shape)
            staged[corner] = array
        self._device.set(self._host)  # pageable memory has been read by the time that this returns
        self._graph.launch()
        return self._logits[-n:].copy()


def graph_shape(rows: int, n: int) -> tuple[int, int] | None:
    """The rows of the graph that serves a pass, and how many of them it scores; or None, if the pass is too long."""
    size = next((size for size in SIZES if size >= rows), None)
    if size is None:
        return None
    return size, min(size, SCORED) if n <= SCORED else size
