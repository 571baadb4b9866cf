"""Noticing that the transformer or its array code has been edited.

A tuned backend never runs that code: it replays kernels that were written to do the same. So it may
be used only while the code is what they were written for. Each method is known by a fingerprint of
its source, which comments, docstrings and layout don't change.

If you change one of these methods and the kernels with it, tests/model/test_edits.py gives the new table.
"""

import ast
import hashlib
import inspect
import textwrap
from functools import cache
from types import CodeType

TRANSFORMER = {"forward": "ceab42b5", "attention": "d09dd9cc", "feed_forward": "5672af83"}
ARRAY_CODE = {
    "embed": "5406aa65",
    "rms_norm": "8a02ce79",
    "linear": "8d14a89a+7cd9e0d6",
    "silu": "d60d626f",
    "rope": "6b22de7b",
    "store": "f2b021b8",
    "attention": "7d79c140",
}


def is_edited(cls: type, method: str, known: dict[str, str] = ARRAY_CODE) -> bool:
    return fingerprint(cls, method) != known[method]


def fingerprint(cls: type, method: str) -> str:
    """Of every definition that the class has or inherits, so that a subclass or a patch counts as an edit."""
    definitions = [vars(base)[method] for base in cls.__mro__ if method in vars(base)]
    return "+".join(_of_code(getattr(definition, "__code__", None)) for definition in definitions)


@cache
def _of_code(code: CodeType | None) -> str:
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body  # type: ignore[arg-type]
    except (OSError, TypeError, SyntaxError, ValueError):  # typed at a prompt, say, or not a function
        return "unknown"
    if isinstance(function, ast.FunctionDef) and ast.get_docstring(function):
        del function.body[0]
    return hashlib.sha256(ast.unparse(function).encode()).hexdigest()[:8]
