cimport cython

from ..base.csrc cimport *
from ..wait.awaiter cimport Waitable
from ..wait.waiter cimport Pattern, Waiter


cdef enum BranchGroup:
    EXCLUSIVE
    CONCURRENT
    TEARDOWN


@cython.final
cdef class Rule:
    cdef BranchGroup group
    cdef Waitable branch
    cdef Py_ssize_t offset  # of its first wait node
    cdef Py_ssize_t priority  # among equal sequence numbers, the lowest is admitted first
    cdef Py_ssize_t limit
    cdef ccr_counter running_count
    cdef bint is_one_shot
    cdef bint is_exhausted
    cdef bint is_closed


@cython.final
cdef class Admission(Pattern):
    cdef list teardown_rules
    cdef list handler_rules
    cdef Py_ssize_t node_count
    cdef PyObject* chosen_rule  # borrowed from one of those lists
    # The remaining fields are for the index, which partitions `handler_rules` into these two lists.
    cdef list scanned_rules
    cdef list indexed_rules  # in the order of the children of `index`
    cdef dict reader_counts  # the number of rules that read each port, by port id
    cdef ccr_ready_index index
    cdef Py_ssize_t live_count  # of the indexed rules that can still fire
    cdef bint has_closed_rule  # among the indexed ones


cdef Rule new_rule(BranchGroup group, Waitable branch)
cdef int add_sequencing_count(Rule rule, int change) except -1
cdef void open_index(Admission self, Waiter waiter) noexcept
cdef Admission create_admission(list rules)
cdef bint append_rule(Admission self, Waiter waiter, Rule rule) except -1
