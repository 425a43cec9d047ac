from ..base.csrc cimport *
from ..wait.awaiter cimport FIRED, FastPathResult, Waitable


cdef extern from "Python.h":
    PyObject* new_bool "PyBool_FromLong"(long value)


cdef class Primitive(Waitable):
    # Guards `condition`, and the fields that subclasses name. No object is freed while it is held.
    cdef ccr_lock lock
    cdef object condition  # None until `_cond` is used, and never None again

    cdef object ensure_condition(self)
    cdef str format_repr(self, str state)


cdef ccr_time compute_wait_deadline(object timeout) except -1
cdef bint block_uncancellable(Waitable waitable, ccr_time deadline, bint should_spin=*) except -1
cdef int define_methods(type cls, type standard_class, tuple names) except -1


cdef inline FastPathResult fire_at_once(PyObject** value) noexcept:
    value[0] = new_bool(True)
    return FIRED
