"""The entry points that submit work to a run queue: spawn, run and activate.

A queued `start_job` owns one reference to its task. A task that is attached to a parent is
cancelled if its launch fails, so that the parent does not wait for it.
"""

cimport cython
from cpython.function cimport PyFunction_Check
from cpython.ref cimport Py_XINCREF

from ..base.signal_safety import call_uninterrupted

from ..base.arguments cimport create_uninitialized_error
from ..base.csrc cimport *
from ..base.pool cimport RunQueue
from ..base.run_state cimport CO_ASYNC_GENERATOR
from ..port.receivers cimport Receiver
from ..task.cancellation cimport EXPLICIT, FIRST_ONLY, cancel_tree
from ..task.children cimport attach_child
from ..task.lifecycle cimport WAITING_TO_RUN, take_task_of_start_job, try_claim_start
from ..task.scope cimport capture_context, get_current_queue
from ..task.task cimport Task, wait_until_ended
from ..wait.awaiter cimport Waitable, await_if_arbiter
from ..wait.blocking cimport run_blocking
from ..wait.bodies cimport as_body, as_waitable, check_task_function
from .activation cimport activate_once
from .interleave cimport Interleave, activate_interleave
from .persistent cimport ActivationFactory, Persistent


cdef Task spawn_on_queue(RunQueue run_queue, PyObject** args, Py_ssize_t count, PyObject* names):
    """Takes the arguments of `spawn` in the vectorcall convention."""
    cdef bint attached = False, long_running = False
    if names != NULL:
        attached, long_running = parse_spawn_options(build_keyword_dict(<tuple>names, args + count))
    if count == 0:
        raise TypeError("spawn() needs a function to run")
    cdef Task task = Task.__new__(Task)
    task.prepare(run_queue, capture_context(), WAITING_TO_RUN)
    # An external thread must make its references shared, which a coroutine's frame would prevent.
    if long_running or ccr_is_external_thread() or not try_create_coroutine(task, args, count):
        if (ccr_get_code_flags(args[0]) & CO_ASYNC_GENERATOR
                or not PyFunction_Check(<object>args[0])):
            check_task_function(<object>args[0], "fn")
        task.body = <object>args[0]
        task.outcome = ccr_new_tuple(args + 1, count - 1)
        task.needs_call = True
        if ccr_is_external_thread():
            ccr_make_ref_shared(<PyObject*>task.outcome)
            for index in range(count):
                ccr_make_ref_shared(args[index])
    if names == NULL and run_queue.limiter is None and not run_queue.native.sched.stopped:
        task.launch()
    else:
        launch_or_cancel(task, attached, long_running)
    return task


cdef inline bint try_create_coroutine(Task task, PyObject** args, Py_ssize_t count) noexcept:
    """Calls a coroutine function now, which runs no user code and avoids storing the arguments."""
    if not ccr_get_code_flags(args[0]) & CO_COROUTINE:
        return False
    cdef PyObject* coroutine = call_unchecked(args[0], args + 1, count - 1, NULL)
    if coroutine == NULL:
        PyErr_Clear()  # the task repeats the call, and fails with the same error
        return False
    task.body = ccr_steal(coroutine)
    return True


cdef int launch_or_cancel(Task task, bint attached, bint long_running) except -1:
    if long_running:
        task.start_job.run = run_long_start_job
    try:
        if attached:
            attach_child(task)
        return run_on_own_thread(task) if long_running else task.launch()
    except BaseException:
        cancel_tree(task, EXPLICIT)
        raise


cdef int run_on_own_thread(Task task) except -1:
    task.run_queue.pool.check_open()
    if task.run_queue.limiter is None and not task.run_queue.native.suspended:
        return start_own_thread(task)
    return task.launch()


cdef void run_long_start_job(ccr_job* job) noexcept:
    start_own_thread(<Task>take_task_of_start_job(job))


cdef int start_own_thread(Task task) except -1:
    if not try_claim_start(task):
        return 0
    task.body, task.outcome = run_to_completion, (task.body, task.outcome)
    try:
        task.register_task()
        if task.run_queue.pool.clock is None:
            call_uninterrupted(task.run_queue.pool.start_thread, "long", lambda: task.step(None))
        else:
            task.run_queue.pool.clock.start_long_task(lambda: task.step(None))
    except (RuntimeError, MemoryError) as error:
        task.end_body(None, error)
    return 0


def run_to_completion(function, tuple arguments not None):
    result = function(*arguments)
    body = as_body(function, result)
    if body is not None:
        result = run_blocking(body)
    body = await_if_arbiter(result, False)
    return result if body is None else run_blocking(body)


cdef dict build_keyword_dict(tuple names, PyObject** values):
    return {names[index]: <object>values[index] for index in range(len(names))}


cdef tuple parse_spawn_options(dict options):
    values = options.pop("attached", False), options.pop("long_running", False)
    for name in options:
        raise TypeError(
            f"spawn() got an unexpected keyword argument {name!r}; "
            "use functools.partial to pass keywords to the function"
        )
    return values


cdef object spawn_function(object module, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef PyObject* running_task = ccr_this_thread().running_task
    if running_task != NULL:
        return spawn_on_queue(<RunQueue>(<Task>running_task).get_scoped_queue(), args, count, names)
    return spawn_on_queue(get_current_queue(), args, count, names)


cdef object run_function(object module, PyObject** args, Py_ssize_t count, PyObject* names):
    if names != NULL:
        raise TypeError("run() takes no keyword arguments; use functools.partial to pass them")
    cdef Task task = <Task>spawn_function(module, args, count, NULL)
    try:
        return task.result()
    except BaseException:
        if not task.done():
            cancel_tree(task, FIRST_ONLY)
            wait_until_ended(task, CCR_NEVER)  # a second interruption skips the cleanup
        raise


def spawn_cleanup(RunQueue run_queue not None, bint attached, function, argument):
    """Starts `function(argument)` without blocking, shielded from a first cancellation."""
    run_queue._pool.check_open()
    cdef Task task = Task.__new__(Task)
    task.prepare(run_queue, capture_context(), WAITING_TO_RUN)
    task.body, task.outcome, task.needs_call = function, (argument,), True
    task.ensure_extension().is_shielded = True
    if attached:
        attach_child(task)
    Py_XINCREF(<PyObject*>task)
    if not ccr_sched_spawn(&task.start_job):
        cancel_tree(take_task_of_start_job(&task.start_job), EXPLICIT)
        raise run_queue.pool.create_closed_error()
    return task


cdef object spawn_method(object self, PyObject** args, Py_ssize_t count, PyObject* names):
    if (<RunQueue>self).pool is None:
        raise create_uninitialized_error(self)
    return spawn_on_queue(<RunQueue>self, args, count, names)


cdef Persistent activate_persistent(RunQueue run_queue, Receiver receiver):
    cdef Persistent task = None
    if isinstance(receiver.handler, ActivationFactory):
        task = (<ActivationFactory>receiver.handler).create_activation(run_queue, receiver)
    if task is not None:
        return task
    task = Persistent.__new__(Persistent)
    task.limit = max(1, receiver.concurrency)
    task.init_persistent(run_queue, receiver)
    task.can_stream = task.limit == 1 and not task.runs_python and run_queue.limiter is None
    task.start_listening()
    return task


cdef Task activate_on_queue(RunQueue run_queue, object arbiter):
    cdef Waitable waitable = as_waitable(arbiter)
    waitable.claim_for_use(True)
    if isinstance(waitable, Receiver) and (<Receiver>waitable).persistent:
        return activate_persistent(run_queue, <Receiver>waitable)
    if type(waitable) is Interleave:
        return activate_interleave(run_queue, <Interleave>waitable)
    return activate_once(run_queue, waitable)


def activate(arbiter, /):
    """Registers an arbiter on the current dispatcher, and returns its task."""
    return activate_on_queue(get_current_queue(), arbiter)


cdef inline RunQueue validate_queue(RunQueue run_queue):
    if run_queue.pool is None:
        raise create_uninitialized_error(run_queue)
    return run_queue


@cython.no_gc_clear
cdef class Spawner(RunQueue):
    """The native base class of Dispatcher and DispatcherQueue."""

    def activate(self, arbiter, /):
        """Registers an arbiter whose handlers run here, and returns its task."""
        return activate_on_queue(validate_queue(self), arbiter)

    cdef object activate_waitable(self, object waitable):
        return activate_on_queue(self, waitable)


# Cython would pack `*args` into a tuple twice, which is a fifth of the cost of a task.
spawn = ccr_new_vector_function(
    NULL, "spawn", <void*>spawn_function,
    "spawn(fn, /, *args, attached=False, long_running=False)\n--\n\n"
    "Runs `fn(*args)` on the current dispatcher, and returns its task.",
)
run = ccr_new_vector_function(
    NULL, "run", <void*>run_function,
    "run(fn, /, *args)\n--\n\n"
    "Spawns `fn(*args)` and waits for its result.\n\n"
    "An interrupted wait cancels the task, and waits for its cleanup.",
)
ccr_new_vector_function(
    <PyTypeObject*>Spawner, "spawn", <void*>spawn_method,
    "spawn($self, fn, /, *args, attached=False, long_running=False)\n--\n\n"
    "Runs `fn(*args)` here, and returns its task.",
)
