"""What is particular to the cpu backend: vector widths, threads and the compiler's cache."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from minispec.model.cache import Reader
from minispec.ops.cpu import backend, jit
from minispec.ops.cpu.tape import Tape
from tests.support import random_model

NARROWER = {8: ("haswell", "+avx2,+fma,+f16c"), 4: ("generic", "")}
RUN_AT_WIDTH = """
import sys, pytest
from minispec.ops.cpu.jit import WIDTH
assert WIDTH == int(sys.argv[1]), WIDTH
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--backends", "cpu", "test_parity.py", "test_invariance.py"]))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64" or jit.WIDTH == 4, reason="this CPU has one width")
def test_the_narrower_vector_widths_pass_the_same_tests():
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", RUN_AT_WIDTH, str(width)],
            cwd=Path(__file__).parent,
            env=os.environ
            | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for width, (name, features) in NARROWER.items()
        if width < jit.WIDTH
    ]
    for run, output in [(run, run.communicate()[0]) for run in runs]:
        assert run.returncode == 0, output


def test_logits_are_the_same_bits_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(backend, "THREADED_BYTES", 0)
    text = list(range(90))
    one, *others = (Reader(random_model(backend.CpuOps(threads), mlp=900)) for threads in (1, 2, 3, 7))
    for end in range(40, 90, 7):
        expected = one.score(text[:end], 7)
        for reader in others:
            assert np.array_equal(reader.score(text[:end], 7), expected)


def test_a_tape_reuses_an_output_only_once_no_view_of_it_is_left():
    tape = Tape()
    first = tape.empty(3, 5)
    address, last_row = first.ctypes.data, first[-1:]
    del first
    second = tape.empty(3, 5)
    assert second.ctypes.data != address
    del last_row
    assert tape.empty(3, 5).ctypes.data == address


def test_kernels_compile_where_no_folder_is_writable(monkeypatch):
    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", lambda self: open("", "w"))  # noqa: SIM115

    def double(x):
        return 2 * x

    function = jit.compiled(double)
    assert function(21) == 42
    assert function.stats.cache_path is None
