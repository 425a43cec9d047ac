"""The back end for many machines: quorum queues on RabbitMQ. Needs the `amqp` extra."""

try:
    import pika  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("Queues on a broker need an extra: pip install 'ccrcore[amqp]'")
    raise

from ..._support.imports import resolve_lazy_imports
from .backend import AmqpBackend, connect

__all__ = ["AmqpBackend", "connect"]


resolve_lazy_imports(__name__)
