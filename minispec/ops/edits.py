"""Noticing when replaying a recorded pass wouldn't do what the code says.

A replay runs no Python. So it would leave out a print, a count, a random number and a debugger's
breakpoint. And its kernels were written to match ops/arrays.py as it stands.
"""

import ast
import builtins
import dis
import gc
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

# Of the source of each method that a kernel stands in for. Comments, docstrings and layout don't count.
# If you change a method and its kernels alike, tests/model/test_edits.py gives the new table.
ARRAY_CODE = {
    "embed": "5406aa65",
    "rms_norm": "8a02ce79",
    "linear": "7cd9e0d6",
    "silu": "d60d626f",
    "rope": "6b22de7b",
    "store": "f2b021b8",
    "attention": "7d79c140",
}
HARMLESS = {
    "enumerate",
    "float",
    "int",
    "len",
    "list",
    "max",
    "min",
    "range",
    "reversed",
    "sum",
    "super",
    "tuple",
    "zip",
}
CHANGING = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "IMPORT_NAME"}  # opcodes
NO_DEBUGGERS = ("coverage", "trace", "hypothesis")  # these packages trace lines too, but never stop at one


class NotRecordable(Exception):
    """With the reason, unless that is the usual one: the code needs real numbers."""


def edited_operations(ops: object) -> list[str]:
    return [name for name, known in ARRAY_CODE.items() if fingerprint(getattr(ops, name)) != known]


def fingerprint(method: Any) -> str:
    return _of_code(getattr(method, "__code__", None))


@cache
def _of_code(code: CodeType | None) -> str:
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body  # type: ignore[arg-type]
    except (OSError, TypeError, SyntaxError, ValueError):  # typed at a prompt, say, or not a function
        return "unknown"
    if isinstance(function, ast.FunctionDef) and ast.get_docstring(function):
        del function.body[0]
    return hashlib.sha256(ast.unparse(function).encode()).hexdigest()[:8]


def debugger_attached() -> bool:
    """pydevd, which is VS Code's and PyCharm's, counts only once it has a breakpoint: Colab always runs it."""
    if (find := getattr(sys.modules.get("pydevd"), "get_global_debugger", None)) and (pydevd := find()):
        return any(pydevd.breakpoints.values()) or bool(getattr(pydevd, "function_breakpoint_name_to_breakpoint", 0))
    if (tracer := sys.gettrace()) is not None:
        module = getattr(tracer, "__module__", None) or type(tracer).__module__
        return module.partition(".")[0] not in NO_DEBUGGERS
    return sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID) is not None


def watched(function: Callable[..., Any], *args: Any, trusted: str) -> Any:
    """Call a function, but stop it before it does anything besides computing with its arguments.

    Python tells a profiler of each call before it is made. What the module `trusted` does isn't looked at.
    """
    previous, collecting, inside = sys.getprofile(), gc.isenabled(), None

    def watch(frame: FrameType, event: Any, called: Any) -> None:
        nonlocal inside
        if callable(previous):
            previous(frame, event, called)
        if inside is not None:
            if frame is inside and event == "return":
                inside = None
        elif event == "call" and frame.f_globals.get("__name__") == trusted:
            inside = frame
        elif event == "call":
            _check(frame)
        elif event == "c_call" and called.__name__ not in HARMLESS and frame.f_code is not watched.__code__:
            raise NotRecordable(f"`{frame.f_code.co_qualname}` calls `{called.__name__}`")

    gc.disable()  # or a finalizer might be taken for a part of the function
    sys.setprofile(watch)
    try:
        return function(*args)
    finally:
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):  # cProfile's
            previous.enable()  # type: ignore[union-attr]
        if collecting:
            gc.enable()


def _check(frame: FrameType) -> None:
    """Refuse a function that changes something outside itself, or reads something that may change."""
    code, local = frame.f_code, frame.f_locals
    global_names, changes = _reads_and_changes(code)
    if changes:
        raise NotRecordable(f"`{code.co_qualname}` changes something in place")
    outside = {name: frame.f_globals.get(name, vars(builtins).get(name)) for name in global_names}
    if frame.f_back and code not in frame.f_back.f_code.co_consts:  # a comprehension only shares its caller's names
        outside |= {name: local.get(name) for name in code.co_freevars}
    if (model := local.get("self")) is not None:
        fields = getattr(model, "__dataclass_fields__", ())  # frozen, so only what they hold can change
        for name in code.co_names:
            value = inspect.getattr_static(model, name, outside)
            if value is not outside and (name not in fields or isinstance(value, dict | set | np.random.Generator)):
                outside[name] = value
    for name, value in outside.items():
        is_code = isinstance(value, FunctionType | property | staticmethod) or any(
            value is c for c in type(model).__mro__
        )
        is_constant = name.isupper() and isinstance(value, int | float | tuple | frozenset)
        if not (is_code or is_constant or (name in HARMLESS and value is vars(builtins)[name])):
            raise NotRecordable(f"`{code.co_qualname}` uses `{name}`")


@cache
def _reads_and_changes(code: CodeType) -> tuple[list[str], bool]:
    """The global names that the code reads, and whether it changes anything but its own variables."""
    steps = list(dis.get_instructions(code))
    outer = any(step.opname == "STORE_DEREF" and step.argval in code.co_freevars for step in steps)
    changes = outer or any(step.opname in CHANGING for step in steps)
    return [step.argval for step in steps if step.opname == "LOAD_GLOBAL"], changes
