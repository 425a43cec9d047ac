"""SimpleQueue: a subclass of the standard class that keeps its items in a port.

The standard class's C layout is private, so Cython cannot derive from it. `create_class` calls
`type`, with one slot for the port, and then adds native methods.
"""

cimport cython
from cpython.ref cimport Py_DECREF

from ..base.arguments cimport create_uninitialized_error
from ..base.csrc cimport *
from ..port.port cimport Port
from .methods cimport VectorMethod
from .ordered_storage cimport pop_item
from .queue_wait cimport (
    check_timeout, compute_deadline, get_arbiter_port, get_many, new_port, wait_to_get,
)

cdef object Empty

from .standard_queue import Empty, SimpleQueue as StandardSimpleQueue


cdef extern from "Python.h":
    object PyDescr_NewMethod(PyTypeObject* owner, PyMethodDef* definition)


cdef VectorMethod fallback_put, fallback_get
cdef object port_slot
cdef Py_ssize_t port_offset


cdef inline ccr_port* get_port(PyObject* queue) except NULL:
    return &(<Port>get_port_object(queue)).native


cdef inline PyObject* get_port_object(PyObject* queue) except NULL:
    cdef PyObject* port = (<PyObject**>(<char*>queue + port_offset))[0]
    if port == NULL or type(<object>port) is not Port:
        raise create_uninitialized_error(<object>queue)
    return port


cdef inline int put_item(PyObject* queue, object item) except -1:
    cdef ccr_port* port = get_port(queue)
    ccr_incref_for_port(port, item)
    cdef ccr_status status = ccr_port_post(port, ccr_object_to_word(item))
    if status != CCR_OK:
        Py_DECREF(item)
        if status == CCR_NO_MEMORY:
            raise MemoryError
        raise (<Port>get_port_object(queue)).create_closed_error()
    return 0


cdef inline object get_item(PyObject* queue, object block, object timeout):
    cdef PyObject* item
    cdef ccr_time deadline = CCR_NEVER
    if not block:
        deadline = 0
    elif timeout is not None:
        check_timeout(timeout)
        deadline = compute_deadline(timeout)
    if pop_item(get_port(queue), &item) == CCR_OK:
        return ccr_steal(item)
    if deadline > 0:
        if wait_to_get(<Port>get_port_object(queue), None, &item, deadline, False) == CCR_OK:
            return ccr_steal(item)
    raise Empty


cdef object try_put_fast_path(PyObject* queue, PyObject** args, Py_ssize_t count, PyObject* names):
    if count != 1 or names != NULL:
        return fallback_put(queue, args, count, names)
    put_item(queue, <object>args[0])


cdef object try_get_fast_path(PyObject* queue, PyObject** args, Py_ssize_t count, PyObject* names):
    cdef PyObject* item
    if count == 0 and names == NULL and pop_item(get_port(queue), &item) == CCR_OK:
        return ccr_steal(item)
    return fallback_get(queue, args, count, names)


@cython.internal
@cython.final
cdef class SimpleQueueMethods:
    """The source of the methods that `create_class` copies. `self` is always a SimpleQueue."""

    def __cinit__(self):
        raise TypeError("SimpleQueueMethods cannot be instantiated")

    def put(self, item, block=True, timeout=None):
        """Adds `item`. Never blocks, and is safe in a signal handler or a finalizer."""
        put_item(<PyObject*>self, item)

    def put_nowait(self, item):
        """Equivalent to `put`."""
        put_item(<PyObject*>self, item)

    def get(self, block=True, timeout=None):
        """Removes the oldest item. Raises Empty if `timeout` expires."""
        return get_item(<PyObject*>self, block, timeout)

    def get_nowait(self):
        """Removes the oldest item, or raises Empty."""
        return get_item(<PyObject*>self, False, None)

    def get_many(self, limit, timeout=None):
        """Waits for one item as `get` does, then returns up to `limit` available items."""
        return get_many(self, &get_port(<PyObject*>self).queue, limit, timeout, Empty, False)

    def qsize(self):
        """Returns the number of items."""
        return ccr_queue_length(&get_port(<PyObject*>self).queue)

    def empty(self):
        """Returns True if the queue has no items."""
        return ccr_queue_length(&get_port(<PyObject*>self).queue) == 0

    def _get_size(self):
        cdef ccr_port* port = get_port(<PyObject*>self)
        cdef size_t item_bytes = ccr_queue_length(&port.queue) * sizeof(ccr_slot)
        return object.__sizeof__(self) + Port.__basicsize__ + item_bytes

    def _as_port(self):
        port = <Port>get_port_object(<PyObject*>self)
        return get_arbiter_port(self, port, SimpleQueue.get, False)


cdef PyMethodDef* get_method_definition(type cls, str name) except NULL:
    return ccr_get_method_definition(cls.__dict__[name])


cdef int copy_methods(type source, type target, tuple names) except -1:
    """The interpreter specializes a native method's call only on the exact class that owns it."""
    for name in names:
        method = PyDescr_NewMethod(<PyTypeObject*>target, get_method_definition(source, name))
        setattr(target, name, method)
    return 0


cdef VectorMethod install_fast_path(type cls, str name, VectorMethod fast_path) except NULL:
    """Replaces the method `name` with `fast_path`, and returns the original as its fallback.

    Cython's parsing of optional arguments costs as much as the rest of a `put` or a `get`.
    """
    cdef PyMethodDef* original = get_method_definition(cls, name)
    ccr_new_vector_function(<PyTypeObject*>cls, original.ml_name, <void*>fast_path, original.ml_doc)
    return <VectorMethod>original.ml_meth


cdef object create_class(type base):
    global port_slot, port_offset, fallback_put, fallback_get

    def new(cls, *args, **kwargs):
        queue = base.__new__(cls, *args, **kwargs)
        cdef Port port = new_port("SimpleQueue")
        port.native.queue.capacity = CCR_UNBOUNDED
        port_slot.__set__(queue, port)
        return queue

    cls = type("SimpleQueue", (base,), {
        "__module__": "ccrcore.queue",
        "__doc__": "An unbounded FIFO queue whose `put` is reentrant.",
        "__slots__": ("_port",),
        "__new__": staticmethod(new),
    })
    port_slot = cls._port
    del cls._port  # so that no other thread can replace a port that is in use
    port_offset = ccr_get_member_offset(port_slot)
    copy_methods(SimpleQueueMethods, cls, (
        "put", "put_nowait", "get", "get_nowait", "get_many", "qsize", "empty", "_as_port",
        "_get_size",
    ))
    cls.__sizeof__ = cls._get_size
    fallback_put = install_fast_path(cls, "put", try_put_fast_path)
    fallback_get = install_fast_path(cls, "get", try_get_fast_path)
    return cls


SimpleQueue = create_class(StandardSimpleQueue)
