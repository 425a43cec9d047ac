"""A SQLite authorizer with no bytecode, since sqlite3 discards a signal handler's exception."""

cimport cython

cdef enum:
    SQLITE_OK = 0
    SQLITE_DENY = 1
    SQLITE_PRAGMA = 19


@cython.final
cdef class Authorizer:
    """While `is_enforcing`, denies `actions`, and setting any of `pragmas`."""

    cdef public bint is_enforcing
    cdef frozenset actions, pragmas

    def __cinit__(self, frozenset actions not None, frozenset pragmas not None):
        self.actions, self.pragmas = actions, pragmas

    def __call__(self, int action, name, value, database, trigger):
        is_denied = self.is_enforcing and (
            action in self.actions
            or (action == SQLITE_PRAGMA and value is not None and name.lower() in self.pragmas)
        )
        return SQLITE_DENY if is_denied else SQLITE_OK
