"""AMQP properties: reading a producer's, and writing them again beside the envelope's headers.

A copy keeps each of the producer's headers as encoded bytes. pika cannot encode all that it decodes
(NaN, for one), and would change the type of others.
"""

import logging
from typing import Any

from pika import BasicProperties, DeliveryMode, data, exceptions

from .._backend import MSGPACK
from .envelope import HEADERS, Envelope

_DEFAULT_LEVEL, _MAX_LEVEL = 4, 31  # of a quorum queue's priorities
# The broker would act on these again: check the user, expire a letter, or route more copies.
_SAVED_PROPERTIES = {"user_id": "ccr-user-id", "expiration": "ccr-expiration"}
_SAVED_HEADERS = {"CC": "ccr-cc", "BCC": "ccr-bcc"}
_DELIVERY_HEADERS = ("x-delivery-count", "x-acquired-count")
_DEATH_PREFIXES = ("x-death", "x-first-death-", "x-last-death-")
_VALUE_SIZES = {
    ord(tag): size
    for size, tags in {0: "V", 1: "tbB", 2: "Uus", 4: "Iif", 5: "D", 8: "LldT"}.items()
    for tag in tags
}

_log = logging.getLogger("ccrcore")


def decode_properties(encoded: bytes) -> BasicProperties:
    """Gives a header that pika cannot decode, such as a deeply nested one, as encoded bytes."""
    try:
        return BasicProperties.__new__(BasicProperties).decode(encoded)
    except exceptions.AMQPError:
        properties, entries = _split_headers(encoded)
        properties.headers = {name: _decode_value(value) for name, value in entries.items()}
        return properties


def read_producer_properties(encoded: bytes) -> dict[str, Any]:
    """The properties as the producer set them, however many times the message has moved."""
    properties = decode_properties(encoded)
    all_headers = properties.headers or {}
    headers = {name: all_headers[name] for name in _list_producer_headers(all_headers)}
    if _has_own_expiration(all_headers):
        properties.expiration = None
    for name, header in _SAVED_PROPERTIES.items():
        setattr(properties, name, headers.pop(header, getattr(properties, name)))
    for name, header in _SAVED_HEADERS.items():
        if header in headers:
            headers[name] = headers.pop(header)
    properties.headers = headers or None
    return {name: value for name, value in vars(properties).items() if value is not None}


def encode_properties(
    envelope: Envelope, original: bytes | None, expiration: int | None, max_size: int
) -> bytes:
    """`original` is the encoded properties of the message to copy, and `expiration` is in ms."""
    entries: dict[Any, bytes] = {}
    if original is None:
        level = min(max(_DEFAULT_LEVEL - envelope.priority, 0), _MAX_LEVEL)
        properties = BasicProperties(
            content_type=MSGPACK,
            delivery_mode=DeliveryMode.Persistent.value,
            priority=level if envelope.priority else None,
        )
    else:
        properties, entries = _copy_properties(original)
    properties.message_id = properties.message_id or envelope.id
    properties.expiration = None if expiration is None else str(expiration)
    while True:
        own_entries = {name: _encode_value(value) for name, value in envelope.to_headers().items()}
        encoded = _join_headers(properties, entries | own_entries)
        # Properties cannot span frames, and the broker closes the connection at a larger frame.
        if (excess := len(encoded) - max_size) <= 0:
            return encoded
        if envelope.traceback:
            traceback = envelope.traceback.encode()[excess:].decode(errors="ignore")
            envelope = envelope._replace(traceback=traceback)
        elif envelope.reason:
            reason = envelope.reason.encode()[:-excess].decode(errors="ignore")
            envelope = envelope._replace(reason=reason)
        elif entries:
            name = max(entries, key=lambda name: len(entries[name]))
            del entries[name]
            _log.warning("header %r of message %r does not fit in frame_max", name, envelope.id)
        else:
            return encoded


def _copy_properties(original: bytes) -> tuple[BasicProperties, dict[Any, bytes]]:
    properties, all_entries = _split_headers(original)
    names = _list_producer_headers(all_entries)
    entries = {_SAVED_HEADERS.get(name, name): all_entries[name] for name in names}
    if _has_own_expiration(all_entries):
        properties.expiration = None
    for name, header in _SAVED_PROPERTIES.items():
        if (value := getattr(properties, name)) is not None:
            entries[header] = _encode_value(value)
            setattr(properties, name, None)
    return properties, entries


def _has_own_expiration(headers: dict[Any, Any]) -> bool:
    return "ccr-due" in headers or "ccr-expires" in headers


def _list_producer_headers(headers: dict[Any, Any]) -> list[Any]:
    prefixes = _DEATH_PREFIXES if _has_own_expiration(headers) else ()
    return [
        name
        for name in headers
        if not (name in HEADERS or name in _DELIVERY_HEADERS or str(name).startswith(prefixes))
    ]


def _find_headers(encoded: bytes) -> int:
    """The offset of the header table, which follows the flags and two optional strings."""
    flags, offset = int.from_bytes(encoded[:2]), 2
    for flag in (BasicProperties.FLAG_CONTENT_TYPE, BasicProperties.FLAG_CONTENT_ENCODING):
        if flags & flag:
            offset += 1 + encoded[offset]
    return offset


def _split_headers(encoded: bytes) -> tuple[BasicProperties, dict[Any, bytes]]:
    """Returns the other properties, and each header's encoded value by name."""
    entries = {}
    if int.from_bytes(encoded[:2]) & BasicProperties.FLAG_HEADERS:
        start = _find_headers(encoded)
        offset = start + 4
        end = offset + int.from_bytes(encoded[start:offset])
        while offset < end:
            name, offset = data.decode_short_string(encoded, offset)
            size = _VALUE_SIZES.get(encoded[offset])
            if size is None:
                size = 4 + int.from_bytes(encoded[offset + 1 : offset + 5])
            entries[name] = encoded[offset : offset + 1 + size]
            offset += 1 + size
        encoded = encoded[:start] + bytes(4) + encoded[end:]
    return BasicProperties().decode(encoded), entries


def _join_headers(properties: BasicProperties, entries: dict[Any, bytes]) -> bytes:
    pieces: list[bytes] = []
    for name, value in entries.items():
        data.encode_short_string(pieces, name)
        pieces.append(value)
    properties.headers = {}
    encoded, table = b"".join(properties.encode()), b"".join(pieces)
    start = _find_headers(encoded)
    return encoded[:start] + len(table).to_bytes(4) + table + encoded[start + 4 :]


def _encode_value(value: object) -> bytes:
    pieces: list[bytes] = []
    data.encode_value(pieces, value)
    return b"".join(pieces)


def _decode_value(encoded: bytes) -> Any:
    try:
        return data.decode_value(encoded, 0)[0]
    except exceptions.AMQPError:
        return encoded
