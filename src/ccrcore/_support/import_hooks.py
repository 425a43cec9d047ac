"""Defers work on a module until the program imports it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

type ModuleCallback = Callable[[ModuleType], None]


def call_after_import(module_name: str, callback: ModuleCallback) -> None:
    """Calls `callback(module)` now if the top-level module is loaded, or else once it is."""
    if sys.modules.get(module_name) is not None:
        callback(__import__(module_name))  # waits if another thread is still importing it
    else:
        sys.meta_path.insert(0, _ObservingFinder(module_name, callback))


class _ObservingFinder:
    """Gets the module's spec from the other finders, and wraps its loader."""

    def __init__(self, module_name: str, callback: ModuleCallback) -> None:
        self._module_name, self._callback = module_name, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._module_name:
            return None
        finders = list(sys.meta_path)
        # An earlier finder has either declined, or is delegating to this one.
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _ObservingLoader(spec, self._finish_import)  # type: ignore[assignment]
                return spec
        return None

    def _finish_import(self, module: ModuleType) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._callback(module)


class _ObservingLoader:
    def __init__(self, spec: ModuleSpec, callback: ModuleCallback) -> None:
        self._spec, self._callback = spec, callback
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(module)
