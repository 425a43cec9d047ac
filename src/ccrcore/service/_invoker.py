"""Running one call: its instance, its behaviors, its method and its failure."""

import inspect
import logging
from collections.abc import Callable, Iterable
from functools import partial
from types import CoroutineType
from typing import Any

from .. import Cancelled, Task, TaskStatus, cancelled, current_task
from .._core.common.signals import is_from_signal_handler
from .._core.task.hosting import NestingState, call_nested
from .._support.recovery import repeat_after_signal
from ._admission import Admission
from ._calls import (
    Call,
    Instance,
    Route,
    create_session_fault_error,
    running_call,
)
from ._contract import AnyBehavior, Contract, Operation

type ErrorHandler = Callable[[BaseException], object]

log = logging.getLogger("ccrcore.service")


class Invoker:
    admission: Admission  # assigned after construction, because it needs `dispose`

    def __init__(
        self,
        host: object,
        context_type: Callable[[Call], object],
        contract: Contract,
        factory: Callable[[], object],
        behaviors: tuple[AnyBehavior, ...],
        error_handlers: tuple[ErrorHandler, ...],
    ) -> None:
        self._host = host
        self._context_type = context_type
        self._factory = factory
        self._behaviors = behaviors + contract.behaviors
        self._error_handlers = error_handlers
        self._cls = contract.cls
        self._has_close = callable(getattr(contract.cls, "close", None))
        self._has_async_close = inspect.iscoroutinefunction(getattr(contract.cls, "close", None))
        self._disposals: dict[object, Instance] = {}  # by the task that runs an async `close()`
        self._close_nesting = NestingState()  # counts plain `close()` calls

    def create_route(
        self,
        operation: Operation,
        outer_behaviors: Iterable[AnyBehavior] = (),
        has_reply: bool = True,
        on_start: Callable[[], object] | None = None,
    ) -> Route:
        """Without `has_reply`, no caller receives the outcome, so a failure is reported instead.

        `on_start` runs before the instance is constructed.
        """
        behaviors = (*outer_behaviors, *self._behaviors, *operation.behaviors)
        method = operation.function

        def report_foreign_cancellation(error: Cancelled) -> None:
            if not (has_reply or cancelled()):  # another task's cancellation, with no caller
                self.report_failure(error, f"{operation.name}()")

        async def run_async(call: Call) -> Any:
            running_call.set(call)
            try:
                if on_start is not None:
                    on_start()
                _check_session(call)
                if call.instance.value is None:
                    self._construct_instance(call.instance)
                return await _run_behaviors(call, behaviors)
            except Exception as error:
                if is_from_signal_handler(error):  # a Simulation runs calls on the main thread
                    raise
                self._handle_failure(call, error, has_reply)
                if has_reply:
                    raise
            except Cancelled as error:
                report_foreign_cancellation(error)
                raise
            finally:
                if call.instance.close_when_idle:
                    await self._close_instance_async(call.instance)

        def run_plain(call: Call) -> Any:
            running_call.set(call)
            instance = call.instance
            try:
                if call.origin.session is not None:
                    _check_session(call)
                if instance.value is None:
                    self._construct_instance(instance)
                if call.kwargs:
                    return method(instance.value, *call.args, **call.kwargs)
                return method(instance.value, *call.args)
            except Exception as error:
                if is_from_signal_handler(error):  # a Simulation runs calls on the main thread
                    raise
                self._handle_failure(call, error, has_reply)
                if has_reply:
                    raise
            except Cancelled as error:
                report_foreign_cancellation(error)
                raise
            finally:
                if instance.close_when_idle:
                    self._close_instance(instance)

        # A decorator's plain wrapper may return a coroutine.
        is_wrapped = hasattr(method, "__wrapped__")
        may_await = (
            behaviors or is_wrapped or self._has_async_close or inspect.iscoroutinefunction(method)
        )
        run = run_async if may_await or on_start else run_plain
        return Route(self._host, self.admission, self._context_type, operation, run)

    def create_instance(self) -> object:
        value = self._factory()
        if not isinstance(value, self._cls):
            raise TypeError(f"the factory must return a {self._cls.__name__}, not {value!r}")
        return value

    def _construct_instance(self, instance: Instance) -> None:
        if instance.construction_lock is None:
            instance.value = self.create_instance()
            return
        instance.construction_lock.post(None)
        try:
            if instance.value is None:
                instance.value = self.create_instance()
        finally:
            instance.construction_lock.clear()

    def _handle_failure(self, call: Call, error: Exception, has_reply: bool) -> None:
        session = call.origin.session
        if session is not None and not isinstance(error, call.route.operation.faults):
            self.admission.close_session(session, error)
        if has_reply:
            self._run_error_handlers(error)
        else:
            self.report_failure(error, f"{call.route.operation.name}()")

    def _run_error_handlers(self, error: BaseException) -> bool:
        """Runs every error handler, and returns whether any of them handled `error`."""
        is_handled = False
        for handler in self._error_handlers:
            try:
                is_handled |= handler(error) is True
            except (Exception, Cancelled) as handler_error:
                if is_from_signal_handler(handler_error):
                    raise
                log.exception("an error handler of %s failed", self._cls.__name__)
        return is_handled

    def report_failure(self, error: BaseException, source: str) -> None:
        """Reports a failure that no caller receives. Re-raises a signal handler's exception."""
        if is_from_signal_handler(error):
            raise error
        if not self._run_error_handlers(error):
            log.error("%s of %s failed", source, self._cls.__name__, exc_info=error)

    def _close_instance(self, instance: Instance) -> None:
        try:
            if self._has_close and instance.value is not None and not instance.is_closed:
                instance.is_closed = True
                call_nested(self._close_nesting, instance.value.close)
        except (Exception, Cancelled) as error:
            self.report_failure(error, "close()")
        finally:
            instance.value = None

    async def _close_instance_async(self, instance: Instance) -> None:
        try:
            if self._has_async_close and instance.value is not None:
                await instance.value.close()
            else:
                self._close_instance(instance)
        except Exception as error:
            self.report_failure(error, "close()")
        except Cancelled as error:
            if cancelled():
                raise
            self.report_failure(error, "close()")  # another task's cancellation
        finally:
            instance.value = None

    def dispose(self, instance: Instance, on_disposed: Callable[[], None]) -> None:
        """Closes an instance that outlived its calls. Repeat it after an interruption."""
        if not self._has_async_close:
            try:
                self._close_instance(instance)
            except BaseException:
                if instance.value is None:
                    on_disposed()
                raise
            on_disposed()
            return

        @repeat_after_signal
        def end_disposal(task: Task[None]) -> None:
            self._disposals.pop(task, None)
            on_disposed()

        task = instance.close_task = instance.close_task or Task(
            self._close_instance_async, instance
        )
        self._disposals[task] = instance
        task.add_done_callback(end_disposal)
        try:
            if task.status is TaskStatus.CREATED:
                task.start(self.admission.queue)
        except Exception as error:
            self.report_failure(error, "close()")
            task.cancel()

    def is_closing_in_current_thread(self) -> bool:
        """Whether the caller is inside an instance's plain `close()`."""
        return self._close_nesting.depth > 0

    def get_disposing_instance(self) -> Instance | None:
        """Returns the instance whose async `close()` the current task is running for `dispose`."""
        return self._disposals.get(current_task())


def _check_session(call: Call) -> None:
    session = call.origin.session
    if session is not None and session.fault is not None:
        raise create_session_fault_error(session)


async def _run_behaviors(call: Call, behaviors: tuple[AnyBehavior, ...]) -> Any:
    if behaviors:
        return await behaviors[0](
            call.route.context_type(call), partial(_run_behaviors, call, behaviors[1:])
        )
    call.method_task = current_task()
    try:
        method = call.route.operation.function
        result = method(call.instance.value, *call.args, **call.kwargs or {})
        return await result if type(result) is CoroutineType else result
    finally:
        call.method_task = None
