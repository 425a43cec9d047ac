"""Methods of the drop-in classes: native callables that behave as Python functions do.

A Method binds to a real bound method, and `inspect` and `mock` treat it as a function. Its type is
an immutable method descriptor, so the interpreter specializes the lookup and allocates no bound
method for a call. A real function with a replaced vectorcall would leave the call unspecialized.

A patch of the standard class takes precedence over a Method. Changing a class resets the version
tag of every subclass, so one comparison of tags shows that an instance has the expected type and
that nothing has been patched since `verify_and_call` last ran.
"""

cimport cython

import sys
from types import FunctionType, MethodDescriptorType, MethodType


cdef extern from "Python.h":
    enum:
        METH_FASTCALL
        METH_KEYWORDS
    object PyVectorcall_Call(object function, object args, object kwargs)
    bint PyType_IsSubtype(type cls, type base)


@cython.final
cdef class Method:
    def __cinit__(self):
        self.vectorcall = <VectorCall>call_method
        self.verified_versions[0] = 1  # a class with no tag has version 0, which must not match

    def __call__(self, /, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name):
        return getattr(self.function, name)

    @property
    def __class__(self):
        return FunctionType

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<function {self.__qualname__} at {id(self):#x}>"


cdef Method prototype = Method()  # only for the offset of `vectorcall`
ccr_make_method_descriptor(Method, <char*>&prototype.vectorcall - <char*><PyObject*>prototype)


cdef PyObject* find_class_attribute(type cls, str name) noexcept:
    return ccr_find_in_type(cls, name)


cdef object call_method(PyObject* method, PyObject** args, size_t flags, PyObject* names):
    cdef Py_ssize_t count = get_argument_count(flags)
    if count > 0 and is_verified(method, args[0]):
        return call_body(<Method>method, args, count, names)
    return verify_and_call(<Method>method, args, count, names)


cdef inline object call_body(Method method, PyObject** args, Py_ssize_t count, PyObject* names):
    if method.body != NULL:
        return method.body(args[0], args + 1, count - 1, names)
    return PyObject_Vectorcall(<PyObject*>method.implementation, args, count, names)


cdef object verify_and_call(Method method, PyObject** args, Py_ssize_t count, PyObject* names):
    if method.native_base is None:
        raise TypeError("Method is uninitialized: use define_method()")
    if count == 0 or not PyType_IsSubtype(type(<object>args[0]), method.native_base):
        # After `install()`, an earlier subclass of the standard class may call this by name.
        target = getattr(method.standard_class, method.name)
        return PyObject_Vectorcall(<PyObject*>target, args, count, names)
    instance = <object>args[0]
    ccr_assign_type_version(type(instance))
    cdef unsigned int version = ccr_get_type_version(args[0])  # read before the patch check
    if method.defers_to_patch and is_patched(type(instance), method.name, method.standard_class):
        target = getattr(super(method.native_base, instance), method.name)
        return PyObject_Vectorcall(<PyObject*>target, args + 1, count - 1, names)
    if (method.check_instance == NULL or method.check_instance(instance)) and version != 0:
        method.verified_versions[version % VERSION_CACHE_SIZE] = version
    return call_body(method, args, count, names)


cdef bint is_patched(type cls, str name, type standard_class) except -1:
    """Returns True if `name` is patched in the first base from the module of `standard_class`."""
    module_name = standard_class.__module__
    for base in <tuple>cls.__mro__:
        # `install()` gives the `threading` drop-ins the standard module's name.
        if base.__module__ == module_name and not has_native_init(base):
            return not is_original(getattr(base, name, None), name, standard_class)
    return False


cdef bint has_native_init(type cls) noexcept:
    cdef PyObject* function = find_class_attribute(cls, "__init__")
    return function != NULL and type(<object>function) is Method


cdef bint is_original(object function, str name, type standard_class) except -1:
    """`functools.wraps` copies a function's name and module, but not its globals or its code."""
    if type(function) is not FunctionType:
        return False
    code_name = function.__code__.co_name
    if code_name != name and (name, code_name) != ("__enter__", "acquire"):  # as in Semaphore
        return False
    module_name = function.__globals__.get("__name__")
    return module_name == standard_class.__module__ or module_name == "concurrent.futures._base"


def define_method(
    type cls not None,
    str name not None,
    type standard_class not None,
    signature=None,
    *,
    bint defers_to_patch=True,
):
    """Replaces the method `name` of `cls`, whose first base is native, with a Method.

    A native method reports the parameters of the function `signature`, or of the standard method.
    """
    cdef Method method = Method()
    cdef PyMethodDef* definition
    implementation = getattr(cls, name)
    if type(implementation) is MethodDescriptorType:
        definition = ccr_get_method_definition(implementation)
        method.function = signature or getattr(standard_class, name)
        if definition.ml_flags == METH_FASTCALL | METH_KEYWORDS:
            method.body = <VectorMethod>definition.ml_meth
    else:
        method.function = implementation
    method.implementation = implementation
    method.name, method.native_base = sys.intern(name), cls.__bases__[0]
    method.standard_class, method.defers_to_patch = standard_class, defers_to_patch
    vars(method).update(
        __name__=name,
        __qualname__=f"{cls.__qualname__}.{name}",
        __module__=cls.__module__,
        __doc__=implementation.__doc__ or method.function.__doc__,
    )
    ccr_defer_refcount(method)  # every thread calls it
    setattr(cls, name, method)
