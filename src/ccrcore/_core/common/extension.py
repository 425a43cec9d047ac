"""Loading Cython modules from the single extension file that contains them."""

import _thread
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

IS_MAIN_INTERPRETER: bool = _thread._is_main_interpreter()  # type: ignore[attr-defined]
EXTENSION_PATH = f"{os.path.dirname(os.path.dirname(__file__))}/_extension{EXTENSION_SUFFIXES[0]}"
_REFCOUNTS_MODULE = "ccrcore._core.base.refcounts"


def load_native_modules(package_name: str, module_names: str) -> None:
    """`module_names` is in dependency order: each module imports only those before it."""
    if not IS_MAIN_INTERPRETER:
        raise ImportError(
            "ccrcore's native core cannot be loaded in a subinterpreter; only install(), "
            "ccrcore.queue, ccrcore.threading and ccrcore.futures can be used there, and they give "
            "the standard classes"
        )
    package = sys.modules[package_name]
    for name in module_names.split():
        loader = ExtensionFileLoader(f"{package_name}.{name}", EXTENSION_PATH)
        spec = ModuleSpec(loader.name, loader, origin=loader.path)
        module = loader.create_module(spec)
        module.__spec__ = spec  # without it, formatting a traceback warns on Python 3.15
        module.__package__ = package_name
        sys.modules[loader.name] = module
        setattr(package, name, module)
        loader.exec_module(module)
        # `refcounts` is the first module of the lowest layer, so it is always loaded by now.
        sys.modules[_REFCOUNTS_MODULE].defer_function_refcounts(module)
