"""The import hook that serves the table in `moved.py`. It imports nothing until an old path is asked for."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from minispec.compat.moved import MEMBERS, MODULES, NAMES


class Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in MODULES:
            return ModuleSpec(name, _Alias())
        if name not in NAMES and name not in MEMBERS:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None:
            spec.loader = _WithOldNames(name, spec.origin)
        return spec


class _Alias(Loader):
    """An old path gives the very module that the new one does."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MODULES[module.__name__])


class _WithOldNames(SourceFileLoader):
    """Loads a module as usual, and then lets it answer to the names that have left it."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        moved = NAMES.get(self.name, {})

        def old_name(name: str) -> Any:
            if name not in moved:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return getattr(import_module(moved[name]), name)

        vars(module)["__getattr__"] = old_name
        if self.name in MEMBERS:
            import_module(MEMBERS[self.name]).restore(module)


def install() -> None:
    sys.meta_path.insert(0, Finder())
