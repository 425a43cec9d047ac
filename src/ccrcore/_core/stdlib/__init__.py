"""The native bases of the drop-in classes. Loaded on first use."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.port")  # the layer below; a plain import could be lazy
load_native_modules(
    __name__,
    """
    methods ordered_storage queue_wait queues simple_queue completions future executor
    primitive event semaphore condition
    future_awaiter loop_bridge
    """,
)
