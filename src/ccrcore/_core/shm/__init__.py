"""Queues between processes, in shared memory. Loaded on first use."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.stdlib")  # the layer below; a plain import could be lazy
load_native_modules(__name__, "item_codec channel channel_watcher process_queue")
load_native_modules(__name__, "call_records call_table call_pool")
