"""Tasks, attached children, promises and the current dispatcher."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.wait")  # the layer below; a plain import could be lazy
load_native_modules(
    __name__,
    """
    scope callbacks lifecycle cancellation children inline_run linked task promise hosting
    """,
)
