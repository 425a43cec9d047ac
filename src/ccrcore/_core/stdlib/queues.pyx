"""The native base of Queue, LifoQueue and PriorityQueue, and migration to the standard code.

A queue is NATIVE while its items are in its port. The first use of the standard class's internals
migrates it permanently. Under `lock`, `migrate_to_stdlib` sets the port's `migrated` flag, closes
and drains the port atomically, fills the instance's __dict__, and then sets STANDARD. A call that
finds the port closed, or is woken by the close, has had no effect: it waits for `lock`, and retries
on the standard method with its remaining timeout.

`put` and `get` keep no count. `unfinished_tasks` is the number of items that the port has ever
accepted minus `finished_count`, so it cannot increase after the close.
"""

cimport cython
from cpython.dict cimport PyDict_Update
from cpython.function cimport PyFunction_Check
from cpython.number cimport PyIndex_Check
from libc.math cimport ceil

from ..base.csrc cimport *
from ..port.port cimport Port
from ..wait.waiter cimport create_migrated_error
from .methods cimport (
    Method, VectorCall, call_method, find_class_attribute, get_argument_count, is_patched,
    is_verified,
)
from .ordered_storage cimport OrderedStorage, close_and_drain, new_storage, pop_item, push_entry
from .queue_wait cimport (
    check_timeout, compute_deadline, get_arbiter_port, get_many, get_remaining_seconds, new_port,
    wait_to_get, wait_to_put,
)

cdef object standard, Empty, Full, ShutDown, GET_ERRORS

from . import standard_queue as standard
from .methods import define_method
from .standard_queue import GET_ERRORS, Empty, Full, ShutDown


cdef extern from "Python.h":
    PyObject* Py_NewRef(PyObject* value)
    object PyMethod_New(object function, object instance)
    dict PyObject_GenericGetDict(object instance, void* context)


cdef extern from "_core/stdlib/queue_calls.h":
    bint ccr_try_push_item(ccr_port* port, PyObject* item)
    PyObject* ccr_try_pop_item(ccr_port* port)


cdef enum State:
    UNINITIALIZED
    NATIVE
    STANDARD


# The standard class's attributes. Assigning any, or reading one of OBJECT_ATTRIBUTES, migrates.
cdef tuple OBJECT_ATTRIBUTES = ("queue", "mutex", "not_empty", "not_full", "all_tasks_done")
cdef tuple SCALAR_ATTRIBUTES = ("maxsize", "unfinished_tasks", "is_shutdown")
cdef tuple HOOKS = ("_init", "_put", "_get", "_qsize")
cdef tuple METHODS = (
    "put", "get", "put_nowait", "get_nowait", "qsize", "empty", "full", "task_done", "shutdown"
)
cdef tuple INTERNALS = OBJECT_ATTRIBUTES + SCALAR_ATTRIBUTES + HOOKS
# Overrides of these usually copy __dict__, where a native queue has no items.
cdef tuple PICKLE_METHODS = ("__getstate__", "__reduce__", "__reduce_ex__")

cdef object native_get  # `Queue.get` before any patch
cdef dict descriptors = {}  # maps each name in INTERNALS to its InternalDescriptor
cdef object MISSING = object()


@cython.no_gc_clear
cdef class NativeQueue:
    cdef Port port  # `port` and `storage` never change
    cdef OrderedStorage storage  # None for a FIFO queue
    cdef ccr_port* fifo_port  # `port.native` for a FIFO queue, else NULL
    cdef object standard_class
    cdef object maxsize  # as passed to `__init__`
    cdef bint is_bounded
    # Guards the fields below, and closing the port. Lock order: before `storage.lock`.
    cdef cython.pymutex lock
    cdef ccr_counter state
    cdef uint64_t finished_count
    cdef object delegate  # see `bind_stdlib_method`; set before `state` becomes STANDARD, if ever
    cdef ccr_flag has_overrides  # `delegate` would bypass the overrides
    cdef list drained_items  # non-None while a migration that raised MemoryError is incomplete
    cdef bint was_shut_down  # at the start of the migration
    cdef Port join_port  # closed to wake the callers of `join`; None if there are none

    def __cinit__(self):
        self.standard_class, push, pop = standard.get_list_operations(type(self))
        self.port = new_port(self.standard_class.__name__)
        if push is None:
            self.fifo_port = &self.port.native
        else:
            self.storage = new_storage(push, pop)
            self.port.native.queue.holds_tokens = True

    def __init__(self, maxsize=0):
        cdef bint is_unmodified = has_standard_internals(type(self)) and not is_patched(
            type(self), "__init__", self.standard_class
        )
        cdef int64_t capacity = compute_capacity(maxsize) if is_unmodified else 0
        cdef bint is_bounded = capacity > 0 and maxsize > 0
        with self.lock:
            if self.state == UNINITIALIZED and capacity > 0:
                self.maxsize, self.is_bounded = maxsize, is_bounded
                self.port.native.queue.capacity = capacity
                ccr_counter_add(&self.state, NATIVE)
                return
        migrate_to_stdlib(self)
        lookup_after_native_base(type(self), "__init__", self)(maxsize)

    def put(self, item, block=True, timeout=None):
        """Adds `item`. Raises Full if `timeout` expires, and ShutDown after `shutdown`."""
        return put_item(self, item, block, timeout)

    def get(self, block=True, timeout=None):
        """Removes an item. Raises Empty if `timeout` expires, and ShutDown if empty and closed."""
        return get_item(self, block, timeout)

    def put_nowait(self, item):
        """Adds an item, or raises Full."""
        return (<object>self).put(item, block=False)

    def get_nowait(self):
        """Removes an item, or raises Empty."""
        return (<object>self).get(block=False)

    def get_many(self, limit, timeout=None):
        """Waits for one item as `get` does, then returns up to `limit` available items."""
        return get_many(self, &self.port.native.queue, limit, timeout, GET_ERRORS, True)

    def qsize(self):
        """Returns the number of items."""
        cdef int64_t length = get_native_length(self)
        return length if length >= 0 else bind_stdlib_method(self, "qsize")()

    def empty(self):
        """Returns True if the queue has no items."""
        cdef int64_t length = get_native_length(self)
        return length == 0 if length >= 0 else bind_stdlib_method(self, "empty")()

    def full(self):
        """Returns True if `put` would block."""
        cdef int64_t length = get_native_length(self)
        if length < 0:
            return bind_stdlib_method(self, "full")()
        return length >= self.port.native.queue.capacity

    def task_done(self):
        """Decrements `unfinished_tasks`."""
        if self.state == NATIVE:
            with self.lock:
                if self.state == NATIVE:
                    if count_unfinished(self) == 0:
                        raise ValueError("task_done() called too many times")
                    finish_tasks(self, 1)
                    return
        return bind_stdlib_method(self, "task_done")()

    def join(self, timeout=None):
        """Blocks until `task_done` has been called for every item, or raises TimeoutError."""
        cdef PyObject* unused_item
        cdef Port join_port
        check_timeout(timeout)
        cdef ccr_time deadline = compute_deadline(timeout)
        while self.state == NATIVE:
            join_port = new_port("Queue.join")
            with self.lock:
                if self.state != NATIVE:
                    break
                if count_unfinished(self) == 0:
                    return
                if self.join_port is None:
                    self.join_port = join_port
                join_port = self.join_port
            if wait_to_get(join_port, None, &unused_item, deadline, False) == CCR_AGAIN:
                raise standard.create_join_timeout_error()
        if deadline == CCR_NEVER:
            return bind_stdlib_method(self, "join")()
        migrate_to_stdlib(self)
        standard.join_with_timeout(self, get_remaining_seconds(deadline))

    def shutdown(self, immediate=False):
        """Makes `put` raise ShutDown, and `get` too once empty. `immediate` discards the items."""
        cdef bint is_immediate = immediate
        cdef list dropped_items  # freed after the lock is released
        with self.lock:
            if is_native(self):
                if is_immediate:
                    dropped_items = drain_queue(self)
                    finish_tasks(self, min(<uint64_t>len(dropped_items), count_unfinished(self)))
                elif self.storage is None:
                    ccr_port_close(&self.port.native)
                else:
                    self.storage.close(&self.port.native)
                return
        return bind_stdlib_method(self, "shutdown")(immediate)

    def __getstate__(self):
        migrate_to_stdlib(self)
        return PyObject_GenericGetDict(self, NULL)

    def _as_port(self):
        if get_native_length(self) < 0:
            raise create_migrated_error()
        cdef bint has_patch = is_patched(type(self), "get", self.standard_class)
        return get_arbiter_port(self, self.port, native_get, has_patch)


# `call_put` and `call_get` skip Cython's parsing of optional arguments, which doubles the cost.

cdef PyObject* call_put(PyObject* method, PyObject** args, size_t flags, PyObject* names) noexcept:
    cdef ccr_port* port
    if get_argument_count(flags) == 2 and names == NULL and is_verified(method, args[0]):
        port = (<NativeQueue>args[0]).fifo_port
        if port != NULL and ccr_try_push_item(port, args[1]):
            return Py_NewRef(<PyObject*>None)
    return (<VectorCall>call_method)(method, args, flags, names)


cdef PyObject* call_get(PyObject* method, PyObject** args, size_t flags, PyObject* names) noexcept:
    cdef ccr_port* port
    cdef PyObject* item
    if get_argument_count(flags) == 1 and names == NULL and is_verified(method, args[0]):
        port = (<NativeQueue>args[0]).fifo_port
        if port != NULL:
            item = ccr_try_pop_item(port)
            if item != NULL:
                return item
    return (<VectorCall>call_method)(method, args, flags, names)


cdef bint check_overrides(object instance) except -1:
    """Migrates a queue whose class has gained an override. Returns True if it has none."""
    cdef NativeQueue queue = <NativeQueue>instance
    if queue.has_overrides:
        return False
    if has_standard_internals(type(queue)):
        return True
    migrate_to_stdlib(queue)
    ccr_flag_set(&queue.has_overrides, True)
    return False


cdef inline ccr_status try_put(NativeQueue self, object item) except? CCR_NO_MEMORY:
    if self.storage is None:
        return push_entry(&self.port.native, item)
    return self.storage.try_put(&self.port.native, item)


cdef inline ccr_status try_get(NativeQueue self, PyObject** item) except? CCR_NO_MEMORY:
    if self.storage is None:
        return pop_item(&self.port.native, item)
    return self.storage.try_get(&self.port.native, item)


cdef object put_item(NativeQueue self, object item, object block, object timeout):
    cdef ccr_time deadline
    cdef ccr_status status
    cdef bint may_wait
    if self.state == NATIVE and not ccr_queue_is_closed(&self.port.native.queue):
        may_wait = self.is_bounded and block
        if may_wait:
            check_timeout(timeout)
        status = try_put(self, item)
        if status == CCR_AGAIN and may_wait and (deadline := compute_deadline(timeout)) > 0:
            status = wait_to_put(self.port, self.storage, item, deadline)
            if status == CCR_CLOSED:
                timeout = get_remaining_seconds(deadline)
        if status == CCR_OK:
            return None
        if status == CCR_AGAIN:
            raise Full
    if is_native(self):
        raise ShutDown
    return bind_stdlib_method(self, "put")(item, block, timeout)


cdef object get_item(NativeQueue self, object block, object timeout):
    cdef PyObject* item
    cdef ccr_time deadline
    cdef ccr_status status
    cdef bint may_wait
    if self.state == NATIVE and not is_drained(&self.port.native.queue):
        may_wait = block
        if may_wait:
            check_timeout(timeout)
        status = try_get(self, &item)
        if status == CCR_AGAIN and may_wait and (deadline := compute_deadline(timeout)) > 0:
            # `qsize` counts the item until this thread resumes. Without a GIL, that is at once.
            status = wait_to_get(self.port, self.storage, &item, deadline, CCR_HAS_GIL)
            if status == CCR_CLOSED:
                timeout = get_remaining_seconds(deadline)
        if status == CCR_OK:
            return ccr_steal(item)
        if status == CCR_AGAIN:
            raise Empty
    if is_native(self):
        raise ShutDown
    return bind_stdlib_method(self, "get")(block, timeout)


cdef inline bint is_drained(ccr_queue* queue) noexcept:
    return ccr_queue_is_closed(queue) and ccr_queue_length(queue) == 0


cdef inline bint is_native(NativeQueue self) noexcept:
    """Call after reading the port. If True, no migration had begun, so the value read is valid."""
    return self.state == NATIVE and not self.port.native.queue.migrated


cdef inline int64_t get_native_length(NativeQueue self) noexcept:
    """Returns -1 unless the queue is native."""
    cdef int64_t length = ccr_queue_length(&self.port.native.queue)
    return length if is_native(self) else -1


# The caller of the next three functions holds `lock`.

cdef inline uint64_t count_unfinished(NativeQueue self) noexcept:
    return ccr_queue_count_added(&self.port.native.queue) - self.finished_count


cdef int finish_tasks(NativeQueue self, uint64_t count) except -1:
    self.finished_count += count
    if self.join_port is not None and (count_unfinished(self) == 0 or self.state != NATIVE):
        ccr_port_close(&self.join_port.native)
        self.join_port = None
    return 0


cdef list drain_queue(NativeQueue self):
    if self.storage is None:
        return close_and_drain(&self.port.native)
    return self.storage.close_and_drain(&self.port.native)


cdef int migrate_to_stdlib(NativeQueue self) except -1:
    """Returns once `state` is STANDARD, which another thread may have set."""
    if self.state == STANDARD:
        return 0
    cdef dict attributes = PyObject_GenericGetDict(self, NULL)
    # Created before taking `lock`, because Python code may run a signal handler.
    cdef dict internals = standard.create_internals(self.standard_class)
    delegate = object.__new__(self.standard_class)
    delegate.__dict__ = attributes
    cdef bint is_unmodified = has_standard_internals(type(self))
    with self.lock:
        if self.state == STANDARD:
            return 0
        if not self.port.native.queue.migrated:  # else a failed migration has closed the port
            self.was_shut_down = ccr_queue_is_closed(&self.port.native.queue)
        ccr_flag_set(&self.port.native.queue.migrated, True)
        internals["is_shutdown"] = self.was_shut_down
        if self.drained_items is None:
            self.drained_items = drain_queue(self)
        internals["queue"].extend(self.drained_items)
        internals["unfinished_tasks"] = count_unfinished(self)
        internals["maxsize"] = self.maxsize
        if self.state == NATIVE:
            PyDict_Update(attributes, internals)
            self.delegate = delegate if is_unmodified else None
        ccr_counter_add(&self.state, STANDARD - self.state)
        self.drained_items = None
        return finish_tasks(self, 0)


cdef object bind_stdlib_method(NativeQueue self, str name):
    """Migrates the queue, and returns the standard class's method `name`, bound.

    Without overrides the method is bound to `delegate`, a standard queue with the same __dict__,
    which avoids a descriptor call for each attribute access.
    """
    migrate_to_stdlib(self)
    instance = self if self.delegate is None or self.has_overrides else self.delegate
    return lookup_after_native_base(type(self), name, instance)


cdef object lookup_after_native_base(type cls, str name, object instance):
    """A faster `getattr(super(NativeQueue, instance), name)`."""
    cdef bint is_after_native_base = False
    cdef PyObject* class_dict
    for base in <tuple>cls.__mro__:
        class_dict = ccr_get_type_dict(<PyObject*>base)
        if is_after_native_base and class_dict != NULL:
            value = (<dict>class_dict).get(name, MISSING)
            if PyFunction_Check(value):
                return PyMethod_New(value, instance)
            if value is not MISSING:
                return value.__get__(instance, cls) if hasattr(value, "__get__") else value
        is_after_native_base |= base is NativeQueue
    raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")


cdef int64_t compute_capacity(object maxsize) except -1:
    """Returns 0 for a `maxsize` that is not a number, which is left to the standard class."""
    if not (isinstance(maxsize, float) or PyIndex_Check(maxsize)):
        return 0
    return <int64_t>ceil(maxsize) if 0 < maxsize < 2**53 else CCR_UNBOUNDED


cdef bint has_standard_internals(type cls) except -1:
    """Returns True if `cls` neither overrides nor patches the standard class's internals."""
    for name in INTERNALS:
        if find_class_attribute(cls, name) != <PyObject*>descriptors[name]:
            return False
    for name in HOOKS:
        if is_patched(cls, name, standard.Queue):
            return False
    for name in PICKLE_METHODS:
        if getattr(cls, name) is not getattr(NativeQueue, name):
            return False
    return standard.has_only_standard_bases_after(cls, NativeQueue)


@cython.internal
@cython.final
cdef class InternalDescriptor:
    """The descriptor for one of INTERNALS. After migration the value is in the instance's dict."""

    cdef str name

    def __get__(self, instance, owner):
        if instance is None:
            return getattr(super(NativeQueue, owner), self.name)
        cdef NativeQueue queue = <NativeQueue?>instance
        if queue.state == NATIVE:
            if self.name in OBJECT_ATTRIBUTES:
                migrate_to_stdlib(queue)
            elif self.name in SCALAR_ATTRIBUTES:
                with queue.lock:
                    if queue.state == NATIVE:
                        return get_scalar_attribute(queue, self.name)
        value = PyObject_GenericGetDict(queue, NULL).get(self.name, MISSING)
        # A lookup through super() must return the class's value, not the instance's.
        if value is MISSING or find_class_attribute(type(queue), self.name) != <PyObject*>self:
            return lookup_after_native_base(type(queue), self.name, queue)
        return value

    def __set__(self, instance, value):
        migrate_to_stdlib(<NativeQueue?>instance)
        PyObject_GenericGetDict(instance, NULL)[self.name] = value

    def __delete__(self, instance):
        migrate_to_stdlib(<NativeQueue?>instance)
        if PyObject_GenericGetDict(instance, NULL).pop(self.name, MISSING) is MISSING:
            raise AttributeError(self.name)


cdef int create_descriptors() except -1:
    for name in INTERNALS:
        descriptors[name] = InternalDescriptor.__new__(InternalDescriptor)
        (<InternalDescriptor>descriptors[name]).name = name
    return 0


create_descriptors()


cdef object get_scalar_attribute(NativeQueue queue, str name):
    if name == "maxsize":
        return queue.maxsize
    if name == "is_shutdown":
        return ccr_queue_is_closed(&queue.port.native.queue)
    return count_unfinished(queue)


def complete_class(type cls not None):
    """Adds the descriptors and methods to `Queue`, whose first base is NativeQueue."""
    global native_get
    if not issubclass(cls, NativeQueue):
        raise TypeError(f"{cls.__name__} does not derive from NativeQueue")
    for name, descriptor in descriptors.items():
        setattr(cls, name, descriptor)
    for name in METHODS:
        define_method(cls, name, standard.Queue)
    define_method(cls, "join", standard.Queue, standard.join_signature)
    define_method(
        cls, "get_many", standard.Queue, standard.get_many_signature, defers_to_patch=False
    )
    for name in (*METHODS, "join", "get_many"):
        (<Method?>getattr(cls, name)).check_instance = check_overrides
    (<Method?>cls.put).vectorcall, (<Method?>cls.get).vectorcall = call_put, call_get
    native_get = cls.get
