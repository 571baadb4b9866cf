"""A pytest plugin for finding a fault on a GPU: `pytest -p tests.ops.cuda.diagnose --backends cuda`."""

from minispec.model import backend_check
from minispec.ops.cuda.device import find_cupy


def pytest_configure():
    find_cupy().cuda.set_allocator(None)  # each array is an allocation of its own, whose bounds a sanitizer knows
    backend_check.check = lambda ops: None  # it would refuse the backend before a parity test could name the kernel
