"""A liveness signal that continues while another thread holds the GIL."""

from libc.stdint cimport int64_t
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec
from posix.unistd cimport pwrite


cdef extern from "<poll.h>" nogil:
    struct pollfd:
        int fd
        short events
    enum: POLLIN
    int poll(pollfd* descriptors, unsigned long count, int timeout_ms)


def write_heartbeats(int fd, int stop_fd, int64_t offset, double lease, /):
    """Four times per `lease` seconds, write the Unix time plus `lease` at `offset` in `fd`.

    Return True once `stop_fd` is readable, or False if a signal interrupts the wait.
    """
    if not lease > 0:
        raise ValueError(f"lease must be above 0, not {lease}")
    cdef int interval_ms = <int>min(max(lease * 250, 1), 3_600_000)
    cdef pollfd stop = pollfd(fd=stop_fd, events=POLLIN)
    cdef timespec now
    cdef double expiry
    cdef int status
    with nogil:
        while True:
            status = poll(&stop, 1, interval_ms)
            if status != 0:
                break
            clock_gettime(CLOCK_REALTIME, &now)
            expiry = now.tv_sec + now.tv_nsec / 1e9 + lease
            if pwrite(fd, &expiry, sizeof(expiry), offset) < 0:
                continue  # the lease expires unless a later write succeeds
    return status > 0
