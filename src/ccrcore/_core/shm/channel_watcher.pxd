from ..base.csrc cimport *
from ..wait.awaiter cimport Waitable
from .channel cimport Channel
from .shm_csrc cimport ccr_shm_condition


cdef class ChannelWatcher(Waitable):
    cdef Channel channel
    cdef ccr_shm_condition condition
    cdef ccr_port port
    cdef ccr_parker parker  # the thread parks here while it has no need to watch the channel
    cdef ccr_lock lock  # guards the `capacity` of `port`, and `thread_generation`
    cdef int thread_generation  # 1 + `ccr_generation` while the thread runs, else 0

    cdef int update_after_poll(self) except -1
    cdef bint wait(self, ccr_time deadline) except -1


cdef ChannelWatcher new_watcher(Channel channel, ccr_shm_condition condition)
