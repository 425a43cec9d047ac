"""Keeps the package's own imports eager under `-X lazy_imports=all`.

Its modules register hooks when they load, bind standard classes before `install()` replaces them,
and run in finalizers and signal handlers, where an import can fail.
"""

import sys

PACKAGE_PREFIX = f"{__name__.partition('.')[0]}."


def resolve_lazy_imports(module_name: str) -> None:
    """Resolves the imports of `module_name` and of every module of the package that they load."""
    if sys.version_info < (3, 15) or sys.get_lazy_imports() != "all":
        return
    resolved: set[str] = set()
    pending = {module_name}
    while pending:
        for name in sorted(pending):
            module = sys.modules[name]
            for attribute in list(vars(module)):
                getattr(module, attribute)
        resolved |= pending
        pending = {
            name for name in sys.modules.copy() if name.startswith(PACKAGE_PREFIX)
        } - resolved
