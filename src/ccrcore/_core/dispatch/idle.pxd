from ..wait.arbiter cimport Arbiter
from .activation cimport Activation


cdef Arbiter create_idle_arbiter(Activation owner, object handler)
