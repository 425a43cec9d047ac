cimport cython

from ..base.csrc cimport *

ctypedef object (*VectorMethod)(PyObject* self, PyObject** args, Py_ssize_t count, PyObject* names)
# CPython's `vectorcallfunc`: returns a new reference, or NULL with an exception set.
ctypedef PyObject* (*VectorCall)(PyObject*, PyObject**, size_t, PyObject*) noexcept
# Runs before a call on an unverified class. Returns True if later calls may skip the check.
ctypedef bint (*InstanceCheck)(object instance) except -1

cdef extern from "Python.h":
    Py_ssize_t get_argument_count "PyVectorcall_NARGS"(size_t flags)

cdef enum:
    VERSION_CACHE_SIZE = 8


@cython.final
cdef class Method:
    cdef VectorCall vectorcall
    cdef VectorMethod body  # the C function of `implementation` if it is METH_FASTCALL, else NULL
    # Version tags of classes with no patch. Any thread may overwrite an entry with another.
    cdef unsigned int verified_versions[VERSION_CACHE_SIZE]
    cdef InstanceCheck check_instance
    cdef object implementation
    cdef object function  # provides the signature and other function attributes
    cdef str name
    cdef type native_base
    cdef type standard_class
    cdef bint defers_to_patch
    cdef dict __dict__
    cdef object __weakref__


cdef inline bint is_verified(PyObject* method, PyObject* instance) noexcept:
    cdef unsigned int version = ccr_get_type_version(instance)
    return (<Method>method).verified_versions[version % VERSION_CACHE_SIZE] == version


cdef object call_method(PyObject* method, PyObject** args, size_t flags, PyObject* names)
cdef bint is_patched(type cls, str name, type standard_class) except -1
cdef PyObject* find_class_attribute(type cls, str name) noexcept
