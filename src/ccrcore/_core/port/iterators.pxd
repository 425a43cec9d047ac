from ..base.csrc cimport *
from ..wait.awaiter cimport Waitable


cdef Waitable create_take_many(Waitable port, Py_ssize_t limit)
cdef object create_iterator(Waitable port, bint is_async)
