"""The parts of durable queues that run without the GIL or without bytecode. Loaded on first use."""

from ..common.extension import load_native_modules

__import__("ccrcore._core.base")  # the layer below; a plain import could be lazy
load_native_modules(__name__, "authorizer frame_writer heartbeat")
