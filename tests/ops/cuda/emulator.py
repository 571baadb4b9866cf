"""The `.cu` source compiled for the CPU, behind `RawModule`'s interface, and checking what CuPy doesn't."""

import ctypes
import os
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minispec.ops.cuda import kernels
from tests.ops.cuda.strict import DeviceArray

SCALARS = {"int": np.int32, "float": np.float32}
POINTERS = {"float": "float32", "float2": "float32", "int": "int32", "bool": "bool", "Index": "int64"}
POINTERS |= {"double": "float64", "Byte": "uint8", "Activations": "uint8"}
STORED = {"bfloat16": "uint16", "float16": "float16", "float32": "float32", "int8": "int8"}
ALIGNMENT = {"float2": 8, "Weights": 16, "Stored": 16, "Byte": 16, "Activations": 16}
# A misaligned wide load is an error on the GPU, so here it traps too.
FLAGS = ["-std=c++20", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
FLAGS += ["-fsanitize=alignment", "-fno-sanitize-recover=all", "-fvisibility-inlines-hidden", "-fno-gnu-unique"]
ONE_AT_A_TIME = threading.Lock()


def signatures(code):
    """Each kernel's parameters, as (type, whether it is a pointer)."""
    found = re.findall(r"^KERNEL (?:__launch_bounds__\(.*?\) )?(\w+)\((.*?)\)", code, re.MULTILINE | re.DOTALL)
    return {name: re.findall(r"(\w+)(\*?) \w+(?:,|$)", parameters) for name, parameters in found}


class Ran(NamedTuple):
    """One launch, and the work of all its threads."""

    name: str
    blocks: int
    threads: int
    shared_bytes: int
    multiply_adds: int
    shuffles: int


@cache
def compiled(code, options, architecture):
    hardware = Path(kernels.__file__).with_name("hardware.cu").read_text()
    code = code.replace(hardware, Path(__file__).with_name("emulator.h").read_text())
    for name in signatures(code):
        code += f'extern "C" void call_{name}(void** values) {{ emulator::call({name}, values); }}\n'
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        defines = [option for option in options if option.startswith("-D")]
        command = [os.environ.get("CXX", "c++"), *FLAGS, *defines, f"-D__CUDA_ARCH__={architecture}0"]
        subprocess.run([*command, "-o", path, "-x", "c++", "-"], input=code, text=True, check=True)
        library = ctypes.CDLL(str(path))
    library.emulate.restype = ctypes.c_char_p
    return library


class Module:
    def __init__(self, code, options, architecture, enqueue):
        self._signatures, self._enqueue = signatures(code), enqueue
        (weights,) = (option for option in options if option.startswith("-DWEIGHTS="))
        self._pointers = POINTERS | {"Weights": STORED[weights.rpartition("_")[2]]}
        for kind, alias in re.findall(r"^typedef (\w+) (Input|Stored);", code, re.MULTILINE):
            self._pointers[alias] = self._pointers[kind]
        self._library = compiled(code, options, architecture)

    def get_function(self, name):
        def launch(grid, block, arguments, *, shared_mem=0):
            (blocks,), (threads,) = grid, block
            if not (0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0 and shared_mem <= 48 << 10):
                raise ValueError(f"{name} can't be launched as {blocks} blocks of {threads}, sharing {shared_mem}")
            parameters = zip(self._signatures[name], arguments, strict=True)
            values = [self._value(name, *parameter, argument) for parameter, argument in parameters]
            self._enqueue(lambda: self._run(name, blocks, threads, shared_mem, values))

        return launch

    def _value(self, name, kind, pointer, argument):
        """Only addresses are kept, as on the GPU, so a graph can't keep its arrays alive."""
        if not pointer:
            if type(argument) is not SCALARS[kind]:
                raise TypeError(f"{name} takes {kind}, not {type(argument).__name__}")
            return np.array(argument)
        if argument is None:
            return np.array(0, np.uint64)
        if not isinstance(argument, DeviceArray) or argument.dtype != self._pointers[kind]:
            raise TypeError(f"{name} takes a device array of {self._pointers[kind]}, not {argument!r}")
        if not argument.flags.c_contiguous or argument.data.ptr % ALIGNMENT.get(kind, 1):
            raise TypeError(f"{name} takes contiguous, aligned arrays")
        return np.array(argument.data.ptr, np.uint64)

    def _run(self, name, blocks, threads, shared_bytes, values):
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with ONE_AT_A_TIME:
            error = self._library.emulate(self._library[f"call_{name}"], blocks, threads, shared_bytes, addresses)
            work = [ctypes.c_longlong.in_dll(self._library, count).value for count in ("multiply_adds", "shuffles")]
        if error:
            raise RuntimeError(f"{name}: {error.decode()}")
        return Ran(name, blocks, threads, shared_bytes, *work)
