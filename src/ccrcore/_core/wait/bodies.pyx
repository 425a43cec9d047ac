"""Converting what a function returns or yields into a body, and driving generators as bodies.

A returned generator is a body only if the function is a generator function; otherwise it is a
value. A GeneratorDriver steps `inner` to its end before it resumes `generator`.
"""

cimport cython

from ..common import providers

from ..base.arguments cimport check_callable
from ..base.run_state cimport CO_ASYNC_GENERATOR, PyAsyncGen_CheckExact
from .awaiter cimport (
    DELEGATING, UNSTARTED, Awaiter, Waitable, await_if_arbiter, create_unwaitable_error,
    new_awaiter, step_body,
)


cdef extern from "Python.h":
    bint PyCFunction_Check(object)

cdef object SlotWrapper = type(type.__call__)


cdef object as_waitable(object value):
    """Convert `value` to a Waitable, or raise TypeError."""
    if isinstance(value, Waitable):
        return value
    if hasattr(type(value), "_as_port"):  # a drop-in queue
        return <Waitable?>value._as_port()
    if hasattr(value, "add_done_callback") and hasattr(value, "cancelled"):
        return providers.wrap_future(value)
    raise create_unwaitable_error(value)


cdef bint has_code_flag(object function, int flag, bint follows_wrappers) except -1:
    cdef int flags
    for _ in range(100):  # `__wrapped__` may form a cycle
        flags = ccr_get_code_flags(<PyObject*>function)
        if flags & flag:
            return True
        if flags or hasattr(function, "__wrapped__"):
            function = getattr(function, "__wrapped__", None) if follows_wrappers else None
        elif hasattr(function, "func"):
            function = function.func  # a partial
        else:
            function = type(function).__call__
        if function is None or type(function) is SlotWrapper:
            break
    return False


cdef object create_async_generator_error(str name):
    return TypeError(
        f"{name} is an async generator function, whose body would never run; use `async def` "
        "without `yield`, and post each value to a port"
    )


cdef int check_task_function(object function, str name) except -1:
    """A decorator may consume the generator that it wraps, so `as_body` checks wrappers later."""
    check_callable(function, name)
    if not PyCFunction_Check(function) and has_code_flag(function, CO_ASYNC_GENERATOR, False):
        raise create_async_generator_error(name)
    return 0


cdef object as_body(object function, object result):
    """Return the body to run if `result`, returned by `function`, is one. Else return None."""
    if PyCoro_CheckExact(result):
        return result
    if PyGen_CheckExact(result):
        return new_generator_driver(result) if has_code_flag(function, CO_GENERATOR, True) else None
    if PyAsyncGen_CheckExact(result) and has_code_flag(function, CO_ASYNC_GENERATOR, True):
        raise create_async_generator_error(repr(function))
    if ccr_is_awaitable(result) and hasattr(result, "throw"):  # compiled, as by Cython
        return result.__await__()
    return None


cdef object as_handler_body(object function, object result):
    body = await_if_arbiter(result, True)
    return as_body(function, result) if body is None else body


@cython.internal
@cython.final
@cython.trashcan(True)
cdef class GeneratorDriver:
    """Runs a generator that yields what a coroutine would await."""

    cdef readonly object generator
    cdef object inner  # the body of the value that `generator` last yielded
    cdef ccr_flag in_use

    def __iter__(self):
        return self

    def __next__(self):
        return step_generator_for_python(self, None)

    def throw(self, error):
        return step_generator_for_python(self, error)


cdef object get_inner_body(object body):
    """Return the body that a suspended GeneratorDriver or Awaiter delegates to, or None."""
    if type(body) is GeneratorDriver:
        inner = (<GeneratorDriver>body).inner
        if inner is None or (type(inner) is Awaiter and (<Awaiter>inner).phase != DELEGATING):
            return (<GeneratorDriver>body).generator
        return inner
    if type(body) is Awaiter and (<Awaiter>body).phase == DELEGATING:
        return (<Awaiter>body).extension.delegate
    return None


cdef object new_generator_driver(object generator):
    cdef GeneratorDriver driver = GeneratorDriver.__new__(GeneratorDriver)
    driver.generator = generator
    return driver


cdef object acquire_and_step_generator(GeneratorDriver self, object thrown, bint* done):
    if not ccr_flag_acquire(&self.in_use):
        raise RuntimeError("this generator is already running")
    try:
        # The outer generators are suspended, so the interpreter does not count this nesting.
        Py_EnterRecursiveCall(" in generators that yield generators")
        try:
            return step_generator(self, thrown, done)
        finally:
            Py_LeaveRecursiveCall()
    finally:
        ccr_flag_release(&self.in_use)


cdef object step_generator(GeneratorDriver self, object thrown, bint* done):
    cdef PyObject* result
    value = None
    while True:
        if self.inner is not None:
            try:
                value = step_body(self.inner, thrown, done)
                if not done[0]:
                    return value
                thrown = None
            except BaseException as error:
                thrown = error
            self.inner = None
        if thrown is None:
            done[0] = PyIter_Send(<PyObject*>self.generator, value, &result) == PYGEN_RETURN
            value = ccr_steal(result)
        else:
            value = step_body(self.generator, thrown, done)
            thrown = None
        if done[0] or value is None or type(value) is Awaiter:
            return value
        try:
            self.inner = convert_yielded(value)
        except BaseException as error:
            thrown = error
        value = None


cdef object convert_yielded(object value):
    if isinstance(value, Waitable):
        return new_awaiter(<Waitable>value, UNSTARTED)
    if PyGen_CheckExact(value):
        return new_generator_driver(value)
    if hasattr(value, "_asyncio_future_blocking"):
        raise create_unwaitable_error(value)
    return as_body(None, value) or new_awaiter(<Waitable>as_waitable(value), UNSTARTED)


cdef object step_generator_for_python(GeneratorDriver driver, object thrown):
    cdef bint done
    result = acquire_and_step_generator(driver, thrown, &done)
    if done:
        raise ccr_call_with_retry(StopIteration, <PyObject*>result, NULL, NULL)
    return result


ctypedef PyObject* (*UncheckedSend)(GeneratorDriver, object, bint*) noexcept


cdef PySendResult send_slot(PyObject* body, PyObject* ignored, PyObject** result) noexcept:
    cdef bint done
    result[0] = (<UncheckedSend>acquire_and_step_generator)(<GeneratorDriver>body, None, &done)
    return PYGEN_ERROR if result[0] == NULL else PYGEN_RETURN if done else PYGEN_NEXT


cdef PyObject* next_slot(PyObject* body) noexcept:
    return ccr_next_from_send(send_slot, body)


ccr_set_stepping_slots(<PyTypeObject*>GeneratorDriver, send_slot, next_slot)
