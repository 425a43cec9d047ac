"""`await` for the drop-in Future, through any driver."""

cimport cython

from ..common.exceptions import Cancelled

from ..base.csrc cimport *
from ..wait.awaiter cimport UNSTARTED, new_awaiter
from ..wait.waiter cimport Waiter
from .future cimport FINISHED, FutureCompletion, NativeFuture


@cython.internal
@cython.final
@cython.no_gc_clear
cdef class FutureResult(FutureCompletion):
    cdef object build_result(self, Waiter waiter, ccr_wait_node* nodes):
        if self.future.state != FINISHED:
            raise Cancelled("the future was cancelled")
        return self.future.result()


def create_future_awaiter(NativeFuture future not None):
    future._check_not_inherited()
    cdef FutureResult waitable = FutureResult.__new__(FutureResult)
    waitable.future = future
    return new_awaiter(waitable, UNSTARTED)
