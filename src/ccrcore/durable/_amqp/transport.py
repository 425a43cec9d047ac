"""An AMQP 0-9-1 connection that any thread may write to. pika encodes and decodes the frames.

pika's own adapters write only on their I/O thread. Here the caller writes, so an acknowledgement is
in the kernel when `commit` returns, and no call ever blocks on the socket. A reader thread takes
the replies and writes what the socket could not take at once. Callbacks run on that thread.
"""

import contextlib
import math
import os
import re
import select
import socket
import ssl
import struct
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any

from pika import frame, spec

from ..._core.base.signal_safety import call_uninterrupted
from ..._core.base.threads import create_thread, start_thread
from ..._core.common.signals import is_from_signal_handler
from ..._core.durable.frame_writer import FrameWriter
from ..._support.locks import RLock
from .._errors import StorageError
from .address import Address
from .latch import Latch, compute_timeout

CONNECT_TIMEOUT = 5.0
REPLY_TIMEOUT = 10.0
_CLOSE_TIMEOUT = 1.0
_READ_SIZE = 2**16
_FRAME_PREFIX = struct.Struct(">BHI")  # type, channel, payload size
_CONTENT_PREFIX = struct.Struct(">HxxQ")  # class, body size
_ACK_FRAME = struct.Struct(">BHIIQ?B")
_FRAME_OVERHEAD = _FRAME_PREFIX.size + 1
_CONTENT_METHODS = (spec.Basic.Deliver, spec.Basic.GetOk, spec.Basic.Return)
_EVENT_METHODS = (
    spec.Basic.Deliver,
    spec.Basic.Return,
    spec.Basic.Ack,
    spec.Basic.Nack,
    spec.Basic.Cancel,
)

# A method, with the encoded properties and the body if it has content.
type Response = tuple[Any, bytes, bytes]

_open_sockets: set[socket.socket] = set()  # those to a broker


class Unavailable(StorageError):
    """A transient failure, unlike a wrong password or a queue of the wrong type."""


class Fault:
    """Why a channel or a connection closed. Each caller raises an exception of its own."""

    def __init__(self, text: str, code: int = 0, *, is_permanent: bool = False) -> None:
        self.text = text
        self.code = code
        self.is_permanent = is_permanent

    def to_error(self) -> StorageError:
        return (StorageError if self.is_permanent else Unavailable)(self.text)


class _Reply(Latch):
    __slots__ = ("response",)

    response: Response


class Channel:
    """Its state is guarded by its connection's lock."""

    def __init__(self, connection: BrokerConnection, number: int) -> None:
        self.connection = connection
        self.number = number
        self.fault: Fault | None = None
        self.unacked_tags: dict[int, None] = {}
        # Gets deliveries, confirms, returns and cancellations, and None when the channel closes.
        self.on_event: Callable[[Response | None], object] = lambda _: None
        self._replies: deque[_Reply] = deque()
        self._content: list[Any] = []  # method, properties, missing size, body fragments

    def call(self, method: Any, deadline: float | None = None) -> Any:
        """Returns the reply's method. The default deadline is in `REPLY_TIMEOUT`."""
        return self.call_many([method], deadline)[0][0]

    def call_many(self, methods: Sequence[Any], deadline: float | None = None) -> list[Response]:
        """Pipelines the requests. With no `deadline`, each reply has `REPLY_TIMEOUT`."""
        replies = [self._request(frame.Method(self.number, each).marshal()) for each in methods]
        return [self._wait_for_reply(reply, deadline) for reply in replies]

    def ping(self, deadline: float | None = None) -> bool:
        """Whether the broker still has the channel, and has read all that was written to it."""
        try:
            self.call(spec.Channel.Flow(active=True), deadline)
        except StorageError:
            return False
        return True

    def send(self, method: Any) -> None:
        with self.connection.lock:
            if self.fault is None:
                self.connection.output += frame.Method(self.number, method).marshal()
                self.connection.flush()

    def ack(self, tags: Collection[int]) -> None:
        """Idempotent: the broker would close the channel at a second acknowledgement."""
        connection = self.connection
        with connection.lock:
            if len(tags) > 1:
                self._ack_oldest(set(tags))
            self._ack_each(tags)
            connection.flush()

    def encode_content(self, routing_key: str, properties: bytes, body: bytes) -> bytes:
        """The frames of a mandatory publish. An empty `routing_key` is discarded silently."""
        method = spec.Basic.Publish(routing_key=routing_key, mandatory=bool(routing_key))
        header = _CONTENT_PREFIX.pack(spec.BasicProperties.INDEX, len(body)) + properties
        prefix = _FRAME_PREFIX.pack(spec.FRAME_HEADER, self.number, len(header))
        frames = [frame.Method(self.number, method).marshal(), prefix, header, b"\xce"]
        size = self.connection.frame_max - _FRAME_OVERHEAD
        for start in range(0, len(body), size):
            frames.append(frame.Body(self.number, body[start : start + size]).marshal())
        return b"".join(frames)

    def close(self) -> None:
        """The broker takes back what is unacknowledged. Does not wait for its reply."""
        with self.connection.lock:
            self.send(spec.Channel.Close(200, "", 0, 0))
            self._fail(self.connection.describe_fault("the channel is closed"))

    def _ack_each(self, tags: Collection[int]) -> None:
        for tag in tags:
            data = _ACK_FRAME.pack(1, self.number, 13, spec.Basic.Ack.INDEX, tag, False, 0xCE)
            if tag in self.unacked_tags:
                del self.unacked_tags[tag]
                self.connection.output += data

    def _ack_oldest(self, tags: set[int]) -> None:
        """Acknowledges in one frame those of `tags` that precede every other unacknowledged tag.

        Beyond 32 pending commands, RabbitMQ 4.2 buffers a channel's acknowledgements for a quorum
        queue, and discards them if the channel closes first.
        """
        if oldest := list(takewhile(tags.__contains__, self.unacked_tags)):
            data = frame.Method(self.number, spec.Basic.Ack(oldest[-1], multiple=True)).marshal()
            remaining = dict.fromkeys(islice(self.unacked_tags, len(oldest), None))
            self.unacked_tags = remaining
            self.connection.output += data

    def _request(self, data: bytes) -> _Reply:
        reply = _Reply()
        with self.connection.lock:
            if self.fault:
                raise self.fault.to_error()
            self.connection.output += data
            self._replies.append(reply)
            self.connection.flush()
        return reply

    def _wait_for_reply(self, reply: _Reply, deadline: float | None) -> Response:
        if not reply.wait(time.monotonic() + REPLY_TIMEOUT if deadline is None else deadline):
            raise self.connection.describe_fault("timed out waiting for a reply").to_error()
        if not hasattr(reply, "response"):
            assert self.fault
            raise self.fault.to_error()
        return reply.response

    def _fail(self, fault: Fault) -> None:
        self.fault = self.fault or fault
        self.unacked_tags.clear()
        while self._replies:
            self._replies.popleft().set()
        self.on_event(None)

    def _receive_content(self, frame_type: int, payload: bytes) -> None:
        content = self._content
        if frame_type == spec.FRAME_HEADER:
            content += payload[_CONTENT_PREFIX.size :], _CONTENT_PREFIX.unpack_from(payload)[1]
        else:
            content[2] -= len(payload)
            content.append(payload)
        if not content[2]:
            method = content[0]
            if type(method) is not spec.Basic.Return:
                self.unacked_tags[method.delivery_tag] = None
            self._dispatch((method, content[1], b"".join(content[3:])))

    def _dispatch(self, response: Response) -> None:
        if type(response[0]) in _EVENT_METHODS:
            self.on_event(response)
        elif self._replies:
            reply = self._replies.popleft()
            reply.response = response
            reply.set()


class BrokerConnection:
    """When it ends, the broker takes back every message that it has not had acknowledged."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.lock = RLock()  # guards `output`, the channels and TLS state; nothing blocks under it
        self.output = bytearray()  # ends with a whole frame
        self.frame_max = spec.FRAME_MAX_SIZE
        self.unblocked = Latch()  # replaced by an unset one during a resource alarm
        self.unblocked.set()
        self.on_blocked: Callable[[], object] = lambda: None
        self._control = Channel(self, 0)
        self._channels = {0: self._control}
        try:
            self._socket = _open_socket(address)
        except OSError as error:
            raise self._describe_os_error(error).to_error() from None
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        _open_sockets.add(self._socket)
        self._wakeup_writer.setblocking(False)
        self._writer = None if address.tls else FrameWriter(self._socket.fileno())
        self._heartbeat_time = math.inf  # when the reader thread next checks and sends one
        self._reader = start_thread(create_thread(self._run_reader, "ccr-amqp"))
        try:
            self._log_in()
        except BaseException:
            self.abort()
            raise

    @property
    def fault(self) -> Fault | None:
        return self._control.fault

    @property
    def max_properties_size(self) -> int:
        return int(self.frame_max) - _FRAME_OVERHEAD - _CONTENT_PREFIX.size

    def open_channel(self) -> Channel:
        with self.lock:
            if self.fault:
                raise self.fault.to_error()
            number = next(n for n in range(1, 2**16) if n not in self._channels)
            channel = self._channels[number] = Channel(self, number)
        channel.call(spec.Channel.Open())
        return channel

    def flush(self) -> None:
        """Writes what the socket takes now, and leaves the rest to the reader. Needs `lock`."""
        if self.output and self.fault is None:
            # A TLS write is Python code, where a signal handler's exception would lose its count.
            if self._writer:
                self._write_output()
            else:
                call_uninterrupted(self._write_output)
            if self.output:
                self._wake_reader()

    def close(self) -> None:
        if self.unblocked.is_set:
            with contextlib.suppress(StorageError):
                method = spec.Connection.Close(200, "", 0, 0)
                self._control.call(method, time.monotonic() + _CLOSE_TIMEOUT)
        self.abort()
        self._reader.join(_CLOSE_TIMEOUT)

    def abort(self, fault: Fault | None = None) -> None:
        fault = fault or self.describe_fault("the connection is closed")
        with self.lock:
            for channel in self._channels.values():
                channel._fail(fault)
            self._wake_reader()
            self.unblocked.set()

    def describe_fault(self, cause: str, code: int = 0, *, is_permanent: bool = False) -> Fault:
        return Fault(f"the broker at {self.address}: {cause}", code, is_permanent=is_permanent)

    def _log_in(self) -> None:
        control, address = self._control, self.address
        deadline = time.monotonic() + CONNECT_TIMEOUT
        reply = control._request(frame.ProtocolHeader().marshal())
        start = control._wait_for_reply(reply, deadline)[0]
        tune = control.call(address.build_login(start), deadline)
        self.frame_max = tune.frame_max or self.frame_max
        control.send(spec.Connection.TuneOk(tune.channel_max, self.frame_max, address.heartbeat))
        self._heartbeat_time = 0.0
        control.call(spec.Connection.Open(address.virtual_host), deadline)
        if self._writer:
            send_heartbeats = partial(self._writer.send_heartbeats, address.heartbeat / 2)
            start_thread(create_thread(send_heartbeats, "ccr-heartbeat"))

    def _wake_reader(self) -> None:
        """Needs `lock`, under which the reader closes the socket."""
        if self._wakeup_writer.fileno() >= 0:
            with contextlib.suppress(BlockingIOError):  # a wake-up is pending
                self._wakeup_writer.send(b"\0")

    def _write_output(self) -> None:
        try:
            if self._writer:
                self._writer.flush(self.output)
            else:
                del self.output[: self._socket.send(self.output)]
        except OSError as error:  # the socket is full, or the reader is about to read the cause
            if is_from_signal_handler(error):
                raise

    def _run_reader(self) -> None:
        fault = None
        try:
            self._read_until_closed()
        except OSError as error:
            fault = self._describe_os_error(error)
        except Exception as error:
            fault = self.describe_fault(f"invalid AMQP data: {type(error).__name__}")
        finally:
            self.abort(fault)
            with self.lock:
                if self._writer:
                    self._writer.stop()
                for each in (self._socket, self._wakeup_reader, self._wakeup_writer):
                    each.close()
                _open_sockets.discard(self._socket)

    def _read_until_closed(self) -> None:
        poller = select.poll()
        poller.register(self._wakeup_reader, select.POLLIN)
        pending, interval, silent_count = bytearray(), self.address.heartbeat / 2, 0
        while self.fault is None:
            poller.register(self._socket, select.POLLIN | (select.POLLOUT if self.output else 0))
            timeout = min(compute_timeout(self._heartbeat_time), interval)
            if self._wakeup_reader.fileno() in dict(poller.poll(timeout * 1000)):
                self._wakeup_reader.recv(_READ_SIZE)
            if data := self._read_socket():
                silent_count = 0
                pending += data
                with self.lock:
                    del pending[: self._parse_frames(pending)]
            if time.monotonic() >= self._heartbeat_time:
                # Counts intervals, so that time for which this thread was stalled is not silence.
                self._heartbeat_time = time.monotonic() + interval
                silent_count += 1
                if silent_count * interval > max(3 * self.address.heartbeat, CONNECT_TIMEOUT):
                    raise TimeoutError("its heartbeats have stopped")
                with self.lock:
                    if not (self._writer or self.output):
                        self.output += frame.Heartbeat().marshal()
            if self.output:
                with self.lock:
                    self._write_output()

    def _read_socket(self) -> bytes:
        try:
            # One TLS record is smaller than `_READ_SIZE`, so no decrypted data is left pending.
            with contextlib.nullcontext() if self._writer else self.lock:
                data = self._socket.recv(_READ_SIZE)
        except BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError:
            return b""
        if not data:
            raise ConnectionResetError("it closed the connection")
        return data

    def _parse_frames(self, data: bytearray) -> int:
        """Handles each whole frame, and returns the number of bytes consumed."""
        offset, size = 0, len(data)
        while offset + _FRAME_OVERHEAD <= size:
            frame_type, number, payload_size = _FRAME_PREFIX.unpack_from(data, offset)
            end = offset + _FRAME_OVERHEAD + payload_size
            if frame_type > spec.FRAME_HEARTBEAT or (end <= size and data[end - 1] != 0xCE):
                raise ConnectionError("its reply is not AMQP 0-9-1")
            if end > size:
                break
            payload = bytes(data[offset + _FRAME_PREFIX.size : end - 1])
            offset = end
            if (channel := self._channels.get(number)) is None:
                continue
            if frame_type == spec.FRAME_METHOD:
                method = spec.methods[int.from_bytes(payload[:4])]()
                method.decode(payload, 4)
                if type(method) in _CONTENT_METHODS:
                    channel._content = [method]
                else:
                    self._handle_method(channel, method)
            elif frame_type != spec.FRAME_HEARTBEAT and channel.fault is None:
                channel._receive_content(frame_type, payload)
        return offset

    def _handle_method(self, channel: Channel, method: Any) -> None:
        match method:
            case spec.Connection.Close():
                channel.send(spec.Connection.CloseOk())  # type: ignore[no-untyped-call]
                self.abort(self._describe_close(method))
            case spec.Channel.Close():
                reply = spec.Channel.CloseOk()  # type: ignore[no-untyped-call]
                self.output += frame.Method(channel.number, reply).marshal()
                if channel.fault is None:  # otherwise the reply to its own Close is still to come
                    del self._channels[channel.number]
                channel._fail(self._describe_close(method))
            case spec.Channel.CloseOk():
                del self._channels[channel.number]
            case spec.Connection.Blocked():
                if self.unblocked.is_set:
                    self.unblocked = Latch()
                self.on_blocked()
            case spec.Connection.Unblocked():
                self.unblocked.set()
            case _:
                channel._dispatch((method, b"", b""))

    def _describe_close(self, method: Any) -> Fault:
        code, text = method.reply_code, str(method.reply_text)
        is_refusal = code in (spec.ACCESS_REFUSED, spec.PRECONDITION_FAILED, spec.NOT_ALLOWED)
        is_transient = re.search(r"connection limit|reached the maximum|acknowledgement on", text)
        return self.describe_fault(text, code, is_permanent=is_refusal and not is_transient)

    def _describe_os_error(self, error: OSError) -> Fault:
        reason = getattr(error, "reason", None) or ""  # of an SSLError
        is_refusal = re.search("CERTIFICATE|ALERT_(?!INTERNAL)|WRONG_VERSION", reason)
        return self.describe_fault(repr(error), is_permanent=bool(is_refusal))


def _open_socket(address: Address) -> socket.socket:
    stream = socket.create_connection((address.host, address.port), CONNECT_TIMEOUT)
    try:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if address.tls:
            stream = address.tls.wrap_socket(stream, server_hostname=address.host)
        stream.setblocking(False)
    except BaseException:
        stream.close()
        raise
    return stream


def _close_inherited_sockets() -> None:
    """A forked child's descriptors would keep a dead parent's messages leased."""
    while _open_sockets:
        _open_sockets.pop().close()


os.register_at_fork(after_in_child=_close_inherited_sockets)
