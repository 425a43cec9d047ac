"""Selects a body's format from its content type."""

import codecs
import json
import re
from functools import lru_cache

_MSGPACK_TYPES = frozenset(
    {
        "",
        "application/msgpack",
        "application/octet-stream",
        "application/vnd.msgpack",
        "application/x-msgpack",
    }
)
_CHARSET = re.compile(r'(?:^|;)\s*charset\s*=\s*"?([^";\s]+)')
_BYTE_ORDER_MARKS = (
    codecs.BOM_UTF8,
    codecs.BOM_UTF16_BE,
    codecs.BOM_UTF16_LE,  # also the prefix of BOM_UTF32_LE
    codecs.BOM_UTF32_BE,
)


@lru_cache(maxsize=64)
def parse_content_type(content_type: str | None) -> tuple[bool, str | None]:
    """Returns whether the body is JSON rather than MessagePack, and its declared charset."""
    media_type, _, parameters = (content_type or "").lower().partition(";")
    media_type = media_type.strip()
    if media_type in _MSGPACK_TYPES or media_type.endswith("+msgpack"):
        return False, None
    if media_type == "application/json" or media_type.endswith("+json"):
        charset = _CHARSET.search(parameters)
        return True, charset[1] if charset else None
    raise ValueError(
        f"content type {content_type!r} is not supported: "
        "expected application/msgpack or application/json"
    )


def transcode_json(data: bytes, charset: str | None) -> bytes:
    """Returns UTF-8 with no byte-order mark. A mark overrides `charset`."""
    if not charset or charset in ("utf-16", "utf-32") or data.startswith(_BYTE_ORDER_MARKS):
        charset = json.detect_encoding(data)
    return data if charset == "utf-8" else data.decode(charset).encode()
