"""A pytest plugin for `make sanitize-gpu`: every array is an allocation of its own."""

from minispec.ops.cuda.device import find_cupy


def pytest_configure():
    find_cupy().cuda.set_allocator(None)
