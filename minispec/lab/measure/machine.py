"""What a measurement was taken on."""

import os
import platform
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import minispec
from minispec.engine.pair import Pair


def describe(pair: Pair) -> dict[str, Any]:
    return {
        "cpu": _cpu_name(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "backend": pair.ops.name,
        "threads": getattr(pair.ops, "threads", None),  # None where a library or a GPU decides
        "python": platform.python_version(),
        "numpy": np.__version__,
        "minispec": minispec.__version__,
    }


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")  # on Linux, `platform` knows only the architecture
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
