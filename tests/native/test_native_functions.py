"""The accepted and rejected types of native functions and data, and the C API's version."""

import ctypes
import re
from ctypes import CFUNCTYPE, c_char_p, c_double, c_int, c_size_t, c_void_p, py_object

import cffi
import numpy as np
import pytest
from support import TEST_TIMEOUT, TESTS, do_nothing, run_python
from support.kernels import compile_kernels, make_cell_array

import ccrcore as ccr

RANGE = "int (void *, size_t, size_t)"


def get_address(function):
    return ctypes.cast(function, c_void_p).value


def make_capsule(pointer, name, names=[]):  # noqa: B006  A capsule only borrows its name.
    names.append(name and name.encode())
    new = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)
    return new(("PyCapsule_New", ctypes.pythonapi))(pointer, names[-1], None)


def load_with_cffi(kernels, declaration):
    ffi = cffi.FFI()
    ffi.cdef(declaration)
    return ffi.dlopen(kernels.path).mark


def run_mark_kernel(function, data, dispatcher):
    ccr.native.parallel_for(function, 3, data, grain=1, dispatcher=dispatcher).result(TEST_TIMEOUT)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda kernels: kernels.mark,
        lambda kernels: CFUNCTYPE(c_int, c_void_p, c_size_t, c_size_t)(get_address(kernels.mark)),
        lambda kernels: load_with_cffi(kernels, "int mark(int64_t *, size_t, size_t);"),
        lambda kernels: make_capsule(get_address(kernels.mark), None),
        lambda kernels: make_capsule(get_address(kernels.mark), RANGE),
        lambda kernels: make_capsule(get_address(kernels.mark), "int (char *, index_t, index_t)"),
    ],
    ids=["ctypes", "typed ctypes", "cffi", "capsule", "typed capsule", "capsule with typedefs"],
)
def test_a_function_may_be_a_ctypes_cffi_or_capsule_pointer(kernels, dispatcher, wrap):
    data = np.zeros(4, np.int64)
    run_mark_kernel(wrap(kernels), data, dispatcher)
    assert data.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    "wrap",
    [
        memoryview,
        lambda data: data.reshape(2, 2).T,
        lambda data: c_void_p(data.ctypes.data),
        lambda data: data.ctypes.data_as(ctypes.POINTER(ctypes.c_int64)),
        lambda data: cffi.FFI().from_buffer(data),
        lambda data: cffi.FFI().buffer(cffi.FFI().from_buffer(data)),
        lambda data: make_capsule(data.ctypes.data, "cells"),
    ],
)
def test_data_may_be_a_buffer_or_a_pointer(kernels, dispatcher, wrap):
    data = np.zeros(4, np.int64)
    run_mark_kernel(kernels.mark, wrap(data), dispatcher)
    assert data.tolist() == [1, 1, 1, 0]


def test_a_numba_cfunc_is_a_kernel_and_its_signature_is_checked():
    pytest.importorskip("numba")
    source = """if True:
        import numba, numpy, ccrcore.native
        @numba.cfunc("intc(CPointer(float64), uintp, uintp)")
        def square(values, begin, end):
            for index in range(begin, end):
                values[index] *= values[index]
            return 0
        values = numpy.arange(1000.0)
        ccrcore.native.parallel_for(square, len(values), values).result()
        print((values == numpy.arange(1000.0) ** 2).all())
        for rejected in (square, numba.njit(lambda data: 0)):
            try:
                ccrcore.native.spawn(rejected)
            except TypeError as error:
                print(*str(error).split()[:3])
    """
    process = run_python("-W", "ignore", "-c", source)
    assert process.stdout.splitlines() == ["True", "fn must have", "fn must be"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda _: do_nothing,
        lambda _: len,
        lambda _: None,
        lambda kernels: get_address(kernels.mark),
        lambda kernels: kernels.with_gil.mark,
        lambda _: CFUNCTYPE(c_int, c_void_p, c_size_t, c_size_t)(do_nothing),
        lambda _: ctypes.cast(CFUNCTYPE(c_int)(do_nothing), CFUNCTYPE(c_int)),
        lambda _: cffi.FFI().callback(RANGE, do_nothing),
        lambda _: cffi.FFI().new("int *"),
    ],
)
def test_a_function_that_is_not_compiled_or_needs_the_gil_is_rejected(kernels, wrap):
    with pytest.raises(TypeError, match="compiled function that does not need the GIL"):
        ccr.native.parallel_for(wrap(kernels), 1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda kernels: CFUNCTYPE(None, c_void_p, c_size_t, c_size_t)(get_address(kernels.mark)),
        lambda kernels: CFUNCTYPE(c_int, c_void_p, c_int, c_int)(get_address(kernels.mark)),
        lambda kernels: CFUNCTYPE(c_int, c_void_p, c_size_t, c_double)(get_address(kernels.mark)),
        lambda kernels: CFUNCTYPE(c_int, c_void_p)(get_address(kernels.mark)),
        lambda kernels: load_with_cffi(kernels, "void mark(void *, size_t, size_t);"),
        lambda kernels: load_with_cffi(kernels, "int mark(size_t, size_t, size_t);"),
        lambda kernels: make_capsule(get_address(kernels.mark), "double (void *, size_t, size_t)"),
        lambda kernels: make_capsule(get_address(kernels.mark), "int (PyObject *, size_t, size_t)"),
    ],
)
def test_a_wrong_declared_signature_is_rejected(kernels, wrap):
    with pytest.raises(TypeError, match="size_t begin, size_t end"):
        ccr.native.parallel_for(wrap(kernels), 1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fn": CFUNCTYPE(c_int, c_void_p, c_size_t, c_size_t)()}, ValueError, "null"),
        ({"count": -1}, ValueError, "count"),
        ({"count": 2**64}, ValueError, "count"),
        ({"count": 1.0}, TypeError, "integer"),
        ({"grain": 0}, ValueError, "grain"),
        ({"grain": "1"}, TypeError, "grain"),
        ({"data": [1]}, TypeError, "data must be"),
        ({"data": 4096}, TypeError, "data must be"),
        ({"data": ccr.Port()}, TypeError, "data must be"),
        ({"data": np.zeros(4)[::2]}, ValueError, "contiguous"),
        ({"data": memoryview(bytearray(4))[::2]}, ValueError, "contiguous"),
        ({"dispatcher": 2}, TypeError, "dispatcher"),
        ({"attached": True}, RuntimeError, "needs a parent"),
    ],
)
def test_the_error_names_the_invalid_argument(kernels, dispatcher, arguments, error, message):
    with pytest.raises(error, match=message):
        ccr.native.parallel_for(
            **{"fn": kernels.mark, "count": 1, "data": make_cell_array(0), "dispatcher": dispatcher}
            | arguments
        )


@pytest.mark.parametrize(("part", "built_for"), [("MAJOR=2", "2.0"), ("MINOR=99", "1.99")])
def test_a_version_mismatch_is_an_import_error(tmp_path, part, built_for):
    library = compile_kernels(tmp_path / "other.so", f"-DCCRCORE_API_{part}")
    with pytest.raises(ImportError, match=f"built for version {built_for} .* has version 1.0"):
        ctypes.PyDLL(library).import_api()


def test_wake_functions_change_no_reference_count(tmp_path):
    """Cython adds refcount operations implicitly, and a race on one rarely fails a test."""
    core = TESTS.parent / "src/ccrcore/_core"
    wake_functions = {"waiter": ["get_waiter"], "event_loop": ["signal_loop"]}
    for path in core.glob("*/*.pyx"):
        for name in re.findall(r"^cdef void (\w+)\(ccr_wait\* \w+\)", path.read_text(), re.M):
            wake_functions.setdefault(path.stem, []).append(name)
    assert "push_woken_wait" in wake_functions["event_loop"]
    run_python(
        "-W",
        "ignore",
        "-m",
        "cython",
        "-3",
        "-o",
        tmp_path,
        *(next(core.glob(f"*/{stem}.pyx")) for stem in wake_functions),
    )
    for stem, names in wake_functions.items():
        code = (tmp_path / f"{stem}.c").read_text()
        for name in names:
            (body,) = re.findall(
                rf"^static [^\n]*\d{stem}_{name}\([^\n]*{{$(.*?)^}}", code, re.M | re.S
            )
            assert not re.search("INCREF|DECREF|PyErr_", body), name
