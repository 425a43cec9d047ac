"""Spawning, activations, interleaves, timers, closing, inspection, and pools without threads."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.port")  # the layer below; a plain import could be lazy
load_native_modules(
    __name__,
    """
    depth_limit activation idle persistent admission interleave timer spawn hosted_body closing
    inspection stepper job_runner
    """,
)
