"""Converts bodies to bytes and back, so that no data changes or is lost without an error."""

try:
    import msgspec  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("Durable queues need an extra: pip install 'ccrcore[durable]'")
    raise

from .codec import Codec
from .models import adapt_annotation

__all__ = ["Codec", "adapt_annotation"]
