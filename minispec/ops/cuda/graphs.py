"""Running a pass: its launches one behind the operations, and short passes replayed as CUDA graphs.

A decode step is some 150 kernels of a few microseconds, and Python takes longer than that to launch
each. So the transformer is run once for each shape of pass, only to list its launches, and that list is
captured. Nothing is allocated, compiled or copied during a capture.
"""

from collections import Counter
from collections.abc import Callable
from itertools import accumulate
from types import ModuleType

import numpy as np

from minispec.ops.arrays import Array, Rows
from minispec.ops.cuda.kernels import Launch, bind

REPLAYED_ROWS = 24  # longer passes are a prompt's, whose shapes rarely recur
TURNS = 8  # an activation is dead before this many more of its width are made: none outlives half a layer


class Pass:
    """Holds back its latest launch, so that the next operation can fuse with it."""

    def __init__(self, cupy: ModuleType) -> None:
        self._cupy = cupy
        self._held: Launch | None = None
        self.paths: Array | None = None  # what each row sees, which all layers share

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


Buffers = dict[tuple[int, type, int], Array]  # by width, type and turn; the graphs of one cache share them


class Graph(Pass):
    """A pass whose launches are kept. They read `rows`, which lies in one buffer, so one copy sets a step up."""

    def __init__(self, cupy: ModuleType, rows: Rows, buffers: Buffers) -> None:
        super().__init__(cupy)
        self._buffers = buffers
        self._made: Counter[int] = Counter()
        self._calls: list[Callable[[], None]] = []  # they keep alive every array that the graph points into
        *starts, size = accumulate((-(-array.nbytes // 16) * 16 for array in rows), initial=0)
        self._host, self._device = np.zeros(size, np.uint8), cupy.empty(size, np.uint8)

        def cut(buffer: Array) -> Rows:
            parts = zip(starts, rows, strict=True)
            return Rows(*(buffer[at : at + like.nbytes].view(like.dtype).reshape(like.shape) for at, like in parts))

        self._staged, self.rows = cut(self._host), cut(self._device)

    def empty(self, rows: int, columns: int, dtype: type = np.float32) -> Array:
        self._made[columns] += 1
        key = columns, dtype, self._made[columns] % TURNS
        if key not in self._buffers:
            self._buffers[key] = super().empty(REPLAYED_ROWS, columns, dtype)
        return self._buffers[key][:rows]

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

    def replay(self, rows: Rows) -> Array:
        """On the current stream, and so in order with all else that CuPy does."""
        for staged, array in zip(self._staged, rows, strict=True):
            staged[...] = array
        self._device.set(self._host)  # pageable memory has been read by the time that this returns
        self._graph.launch()
        return self._logits.copy()
