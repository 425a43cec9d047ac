"""Ports, envelopes and the one-shot arbiters."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.task")  # the layer below; a plain import could be lazy
load_native_modules(
    __name__,
    """
    envelopes iterators port receivers gather_align choice context_managers
    """,
)
