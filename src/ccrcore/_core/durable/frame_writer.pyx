"""Writes AMQP frames to a socket, and heartbeats between them from a thread that needs no GIL."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.errno cimport EAGAIN, EINTR, errno

from os import strerror


cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interrupt)


cdef extern from "<sys/socket.h>" nogil:
    Py_ssize_t send(int descriptor, const void* data, size_t size, int flags)


cdef extern from *:
    """
    #ifndef MSG_NOSIGNAL
    #define MSG_NOSIGNAL 0
    #endif
    """
    enum:
        MSG_NOSIGNAL


cdef enum:
    HEARTBEAT_SIZE = 8
    MAX_INTERVAL = 65535  # seconds; the maximum that AMQP can negotiate

cdef const char* HEARTBEAT = b"\x08\x00\x00\x00\x00\x00\x00\xce"


@cython.final
cdef class FrameWriter:
    """The socket must be non-blocking, and stay open until `stop` has returned."""

    cdef PyThread_type_lock lock  # guards the next three fields and each send; never held blocking
    cdef int descriptor  # -1 once stopped
    cdef bint is_inside_frame
    cdef int heartbeat_remainder  # the unsent bytes of the current heartbeat
    cdef PyThread_type_lock run_lock  # held until `stop`

    def __cinit__(self, int descriptor):
        if descriptor < 0:
            raise ValueError(f"descriptor must not be negative, not {descriptor}")
        self.descriptor = descriptor
        self.lock = PyThread_allocate_lock()
        self.run_lock = PyThread_allocate_lock()
        if self.lock == NULL or self.run_lock == NULL:
            raise MemoryError
        PyThread_acquire_lock(self.run_lock, WAIT_LOCK)

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)
        if self.run_lock != NULL:
            PyThread_free_lock(self.run_lock)

    def flush(self, bytearray output not None):
        """Send without blocking, and delete the sent bytes. `output` ends with a whole frame."""
        cdef Py_ssize_t size = len(output), sent_count = 0
        cdef int error_number = 0
        PyThread_acquire_lock(self.lock, WAIT_LOCK)
        if self.descriptor >= 0 and self.finish_heartbeat():
            sent_count = send(self.descriptor, PyByteArray_AS_STRING(output), size, MSG_NOSIGNAL)
            error_number = errno
            if sent_count > 0:
                self.is_inside_frame = sent_count < size
        PyThread_release_lock(self.lock)
        if sent_count > 0:
            del output[:sent_count]
        elif sent_count < 0 and error_number != EAGAIN and error_number != EINTR:
            raise OSError(error_number, strerror(error_number))

    def send_heartbeats(self, double interval):
        """Send a heartbeat every `interval` seconds, until `stop` is called."""
        if not 0.001 <= interval <= MAX_INTERVAL:
            raise ValueError(f"interval must be 0.001 to {MAX_INTERVAL} seconds, not {interval}")
        with nogil:
            while not PyThread_acquire_lock_timed(self.run_lock, <long long>(interval * 1e6), 0):
                PyThread_acquire_lock(self.lock, WAIT_LOCK)
                if self.descriptor >= 0 and not self.is_inside_frame:
                    if self.heartbeat_remainder == 0:
                        self.heartbeat_remainder = HEARTBEAT_SIZE
                    self.finish_heartbeat()
                PyThread_release_lock(self.lock)
            PyThread_release_lock(self.run_lock)  # so that any other call returns too

    def stop(self):
        PyThread_acquire_lock(self.lock, WAIT_LOCK)
        if self.descriptor >= 0:
            self.descriptor = -1
            PyThread_release_lock(self.run_lock)
        PyThread_release_lock(self.lock)

    cdef bint finish_heartbeat(self) noexcept nogil:
        """Send the rest of a heartbeat. Return True if none remains. The caller holds `lock`."""
        cdef int remainder = self.heartbeat_remainder
        cdef Py_ssize_t sent_count
        if remainder:
            sent_count = send(
                self.descriptor, HEARTBEAT + HEARTBEAT_SIZE - remainder, remainder, MSG_NOSIGNAL
            )
            if sent_count > 0:
                self.heartbeat_remainder -= sent_count
        return self.heartbeat_remainder == 0
