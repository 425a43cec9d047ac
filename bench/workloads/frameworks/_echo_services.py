"""The echo service that the service workloads call, and its Pykka equivalent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def open_echo_service() -> Iterator[Any]:
    from ccrcore.service import ServiceHost, operation, service

    @service(instancing="single")
    class Echo:
        @operation
        def echo(self, value: int) -> int:
            return value

    with ServiceHost(Echo, max_waiting=10**7) as host:
        yield host.client()


@contextmanager
def open_echo_actor() -> Iterator[Any]:
    import pykka

    class Echo(pykka.ThreadingActor):
        def echo(self, value: int) -> int:
            return value

    actor = Echo.start()
    try:
        yield actor.proxy()
    finally:
        actor.stop()
