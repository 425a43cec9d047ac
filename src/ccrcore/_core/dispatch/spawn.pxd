from ..base.pool cimport RunQueue


cdef class Spawner(RunQueue):
    pass
