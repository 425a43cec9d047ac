"""Gets the address of a foreign function or pointer, and checks the type that it declares."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any, Literal

from .._core.native.native_task import open_capsule

Kind = Literal["int", "word", "pointer", "other", "unknown"]

_GIL_REQUIRED_FLAGS = ctypes.PyDLL._func_flags_ & ~ctypes.CDLL._func_flags_
_WORD_NAMES = {"size_t", "ssize_t", "Py_ssize_t", "uint64_t", "int64_t", "long", "long long"}
_OTHER_NAMES = re.compile(
    r"void|_Bool|short|.*(char|float|double)|u?int(8|16)_t|(struct|union) [^*]*|PyObject \*"
)


def _is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def _is_cffi(value: object) -> bool:
    return type(value).__module__ == "_cffi_backend" and isinstance(value, _import_cffi().FFI.CData)


def _import_cffi() -> Any:
    return __import__("_cffi_backend")


def _get_cffi_address(value: object) -> int:
    return int(_import_cffi().cast(_import_cffi().new_primitive_type("uintptr_t"), value))


def _get_ctypes_address(value: Any) -> int:
    """ctypes.cast would put `value` in a reference cycle."""
    return ctypes.c_void_p.from_address(ctypes.addressof(value)).value or 0


def _classify_ctype(ctype: Any) -> Kind:
    code = getattr(ctype, "_type_", None)
    if code in ("P", "z") or isinstance(code, type):
        return "pointer"
    if code not in tuple("iIlLqQ"):
        return "other"
    return "int" if ctypes.sizeof(ctype) == ctypes.sizeof(ctypes.c_int) else "word"


def _classify_type_name(name: str) -> Kind:
    name = re.sub(r"\b(const|unsigned)\b", "", name).strip() or "int"
    if _OTHER_NAMES.fullmatch(name):
        return "other"
    if "*" in name:
        return "pointer"
    if name in ("int", "int32_t", "uint32_t"):
        return "int"
    return "word" if name in _WORD_NAMES else "unknown"  # a typedef


def _inspect_function(function: Any) -> tuple[int, Kind, list[Kind] | None]:
    """Returns the address, and the kinds of the result and the parameters, if declared."""
    if hasattr(function, "native_name") and hasattr(function, "ctypes"):  # a Numba cfunc
        function = function.ctypes
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        referenced = function._objects.values() if isinstance(function._objects, dict) else ()
        calls_python = any(type(each).__name__ == "CThunkObject" for each in referenced)
        if not calls_python and not function._flags_ & _GIL_REQUIRED_FLAGS:
            parameters = function.argtypes
            return (
                _get_ctypes_address(function),
                _classify_ctype(function.restype),
                None if parameters is None else [_classify_ctype(each) for each in parameters],
            )
    elif _is_cffi(function):
        ctype = _import_cffi().typeof(function)
        if ctype.kind == "function" and " calling " not in repr(function):
            kinds = [_classify_type_name(each.cname) for each in ctype.args]
            return _get_cffi_address(function), _classify_type_name(ctype.result.cname), kinds
    elif _is_capsule(function):
        address, name = open_capsule(function)
        if signature := re.fullmatch(r"([^()]+)\(([^()]*)\)", name):  # as Cython names them
            kinds = [_classify_type_name(each) for each in signature[2].split(",")]
            return address, _classify_type_name(signature[1]), kinds
        return address, "unknown", None
    raise TypeError(
        "fn must be a compiled function that does not need the GIL: one of a ctypes.CDLL, a cffi "
        f"function pointer (see ffi.addressof), a Numba cfunc or a capsule; got {function!r}"
    )


def get_function_address(function: object, signature: str, parameters: Sequence[Kind]) -> int:
    address, actual_result, actual_parameters = _inspect_function(function)
    actual = [actual_result, *(parameters if actual_parameters is None else actual_parameters)]
    expected = ["int", *parameters]
    if len(actual) != len(expected) or any(
        kind not in (expected_kind, "unknown")
        for kind, expected_kind in zip(actual, expected, strict=True)
    ):
        raise TypeError(f"fn must have the signature {signature}: got {function!r}")
    if not address:
        raise ValueError("fn is a null pointer")
    return address


def get_data_address(data: Any) -> int | None:
    """Returns the address in `data`, or None if `data` is not a pointer."""
    if data is None:
        return 0
    if isinstance(data, ctypes.c_void_p | ctypes.c_char_p | ctypes._Pointer):
        return _get_ctypes_address(data)
    if _is_cffi(data) and _import_cffi().typeof(data).kind in ("pointer", "array"):
        return _get_cffi_address(data)
    return open_capsule(data)[0] if _is_capsule(data) else None
