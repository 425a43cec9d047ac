"""Tasks, handlers and ports that work without the GIL. Loaded on first use."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.dispatch")  # the layer below; a plain import could be lazy
load_native_modules(__name__, "native_task native_handler")
