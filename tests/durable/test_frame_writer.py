"""The native writer of AMQP frames and heartbeats."""

import math
import socket

import pytest
from support import TEST_TIMEOUT, ThreadCall

from ccrcore._core.durable.frame_writer import FrameWriter

HEARTBEAT = b"\x08\x00\x00\x00\x00\x00\x00\xce"


@pytest.fixture
def writer_and_peer():
    stream, peer = socket.socketpair()
    with stream, peer:
        stream.setblocking(False)
        peer.settimeout(TEST_TIMEOUT)
        writer = FrameWriter(stream.fileno())
        yield writer, peer
        writer.stop()


def test_a_negative_descriptor_is_refused():
    with pytest.raises(ValueError, match="descriptor"):
        FrameWriter(-1)


@pytest.mark.parametrize("interval", [0, -1, math.nan, math.inf, 1e300])
def test_an_invalid_interval_is_refused(writer_and_peer, interval):
    writer, _ = writer_and_peer
    writer.stop()
    with pytest.raises(ValueError, match="interval"):
        writer.send_heartbeats(interval)


def test_stop_ends_every_heartbeat_loop(writer_and_peer):
    writer, peer = writer_and_peer
    loops = [ThreadCall(writer.send_heartbeats, 0.01) for _ in range(2)]
    assert peer.recv(len(HEARTBEAT)) == HEARTBEAT
    writer.stop()
    assert [loop.result() for loop in loops] == [None, None]
