"""Actor systems on ccrcore and on an event loop, for Savina workloads that are written once.

An actor handles its messages one at a time, in order. On an event loop it is either a task that
reads a queue, or one `call_soon` per message. The latter has no mailbox, and its handlers cannot
await.
"""

from collections.abc import Awaitable, Callable
from inspect import iscoroutinefunction
from typing import Any, Protocol

from bench.harness.meter import Meter
from bench.harness.runtimes import LOOPS
from bench.harness.workload import Speedup, Workload
from bench.workloads.savina._lower_bound import BareLoop, Handler, RecordingLoop, run_to_completion

Tell = Callable[[Any], object]
Ask = Callable[[Any], Awaitable[Any]]


class ActorSystem(Protocol):
    def create_actor(self, handle: Handler) -> Tell: ...

    def create_server(self, handle: Handler) -> Ask:
        """Create an actor that replies with the return value of `handle`."""

    def spawn(self, function: Callable[..., Any], /, *arguments: Any) -> Awaitable[Any]: ...

    def create_oneshot(self) -> tuple[Tell, Awaitable[Any]]:
        """Return a function that sends one value, and an awaitable for that value."""


class PortActorSystem:
    def __init__(self) -> None:
        import ccrcore

        self.ccr = ccrcore

    def _create_mailbox(self, handle: Handler) -> Any:
        port = self.ccr.Port[Any]()
        self.ccr.activate(self.ccr.receive(port, handle, persist=True))
        return port

    def create_actor(self, handle: Handler) -> Any:
        return self._create_mailbox(handle).post

    def create_server(self, handle: Handler) -> Any:
        return self._create_mailbox(handle).ask

    def spawn(self, function: Callable[..., Any], /, *arguments: Any) -> Awaitable[Any]:
        return self.ccr.spawn(function, *arguments)

    def create_oneshot(self) -> tuple[Tell, Awaitable[Any]]:
        port = self.ccr.Port[Any]()
        return port.post, port


class QueueActorSystem:
    def __init__(self) -> None:
        import asyncio

        self.create_queue, self.loop = asyncio.Queue[Any], asyncio.get_running_loop()
        self.tasks: list[asyncio.Task[Any]] = []

    def create_actor(self, handle: Handler) -> Tell:
        queue = self.create_queue()

        async def consume() -> None:
            while True:
                handle(await queue.get())

        self.spawn(consume)
        return queue.put_nowait

    def create_server(self, handle: Handler) -> Ask:
        queue, create_future = self.create_queue(), self.loop.create_future
        is_async = iscoroutinefunction(handle)

        async def consume() -> None:
            while True:
                request, reply = await queue.get()
                reply.set_result(await handle(request) if is_async else handle(request))

        def ask(request: Any) -> Awaitable[Any]:
            queue.put_nowait((request, reply := create_future()))
            return reply

        self.spawn(consume)
        return ask

    def spawn(self, function: Callable[..., Any], /, *arguments: Any) -> Awaitable[Any]:
        self.tasks.append(task := self.loop.create_task(function(*arguments)))
        return task

    def create_oneshot(self) -> tuple[Tell, Awaitable[Any]]:
        future = self.loop.create_future()
        return future.set_result, future


class CallbackActorSystem(QueueActorSystem):
    def create_actor(self, handle: Handler) -> Tell:
        import contextvars

        # Given a context, call_soon does not copy one for each message.
        call_soon, context = self.loop.call_soon, contextvars.copy_context()
        return lambda message: call_soon(handle, message, context=context)

    def create_server(self, handle: Handler) -> Ask:
        import contextvars

        call_soon, context = self.loop.call_soon, contextvars.copy_context()
        create_future = self.loop.create_future

        def send_reply(request: Any, reply: Any) -> None:
            reply.set_result(handle(request))

        def ask(request: Any) -> Awaitable[Any]:
            call_soon(send_reply, request, reply := create_future(), context=context)
            return reply

        return ask


Program = Callable[[ActorSystem, int], Awaitable[Any]]


def create_workload(title: str, size: int, expected_result: Callable[[int], object]) -> Workload:
    return Workload(
        title, size=size, expected_result=expected_result, speedup=Speedup(2, 2), group="savina"
    )


def add_actor_implementations(
    workload: Workload, *, has_async_handlers: bool = False
) -> Callable[[Program], None]:
    """Return a decorator for an actor program. Actor creation is timed; shutdown is not."""

    def register(program: Program) -> None:
        @workload.add_implementation("ccrcore")
        async def run_with_receivers(size: int, meter: Meter) -> Any:
            system = PortActorSystem()
            with meter.measure_time(size):
                return await program(system, size)

        async def run_on_loop(system: QueueActorSystem, size: int, meter: Meter) -> Any:
            import asyncio

            with meter.measure_time(size):
                result = await program(system, size)
            for task in system.tasks:
                task.cancel()
            await asyncio.gather(*system.tasks, return_exceptions=True)
            return result

        @workload.add_implementation(*LOOPS, idiom="queue", like_for_like=True)
        async def run_with_mailboxes(size: int, meter: Meter) -> Any:
            return await run_on_loop(QueueActorSystem(), size, meter)

        @workload.add_implementation(*LOOPS, idiom="call_soon", when=not has_async_handlers)
        async def run_with_callbacks(size: int, meter: Meter) -> Any:
            return await run_on_loop(CallbackActorSystem(), size, meter)

        @workload.add_implementation("floor")
        def run_with_bare_loop(size: int, meter: Meter) -> Any:
            recipients: list[int] = []
            run_to_completion(program(RecordingLoop(recipients), size))
            with meter.measure_time(size):
                return run_to_completion(program(BareLoop(recipients), size))

    return register
