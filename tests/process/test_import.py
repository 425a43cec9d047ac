"""What importing the package does, and does not do."""

import sys
import sysconfig

import pytest
from support import run_python, run_script

import ccrcore as ccr


def test_import_needs_no_third_party_package_nor_asyncio_nor_sqlite3():
    source = "import sys; old = {*sys.modules}; import ccrcore; print(*{*sys.modules} - old)"
    imported = {name.partition(".")[0] for name in run_python("-c", source).stdout.split()}
    assert "ccrcore" in imported
    assert not imported & {"asyncio", "sqlite3"}
    third_party = imported - {"ccrcore"} - sys.stdlib_module_names
    assert [name for name in third_party if "cython" not in name] == []  # Cython's runtime modules.


def test_import_loads_none_of_the_slow_standard_modules():
    """Its modules use `_collections_abc` and `_functools`, which the interpreter has built in."""
    source = "import sys; old = {*sys.modules}; import ccrcore; print(*{*sys.modules} - old)"
    assert not {"collections", "functools", "typing"} & {*run_python("-c", source).stdout.split()}


def test_import_and_plain_ports_start_no_thread():
    lines = run_script("""
        import threading

        port = ccr.Port()
        port.post(1)
        port.take()
        print(threading.active_count())
    """)
    assert lines == ["1"]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_import_leaves_the_gil_disabled():
    assert run_script("import sys; print(sys._is_gil_enabled())") == ["False"]


def test_the_exceptions_have_the_documented_bases():
    assert issubclass(ccr.Cancelled, BaseException)
    assert not issubclass(ccr.Cancelled, Exception)
    assert issubclass(ccr.Deadlock, RuntimeError)
    assert all(
        issubclass(error, Exception) for error in (ccr.Closed, ccr.Dropped, ccr.BrokenPromise)
    )
