"""The GUI example, in a real window on a private X server."""

import hashlib
import os
import shutil
import subprocess

import pytest
from support import EXAMPLES, run_script

SCRIPT = """
    import sys, threading
    from pathlib import Path
    sys.path.insert(0, sys.argv[1])
    from progress_window import ProgressWindow, show_hashes

    paths = [Path(argument) for argument in sys.argv[2:]]

    class SelfClosingWindow(ProgressWindow):
        def add_row(self, line):
            assert threading.current_thread() is threading.main_thread()
            super().add_row(line)
            if self.progress["value"] == len(paths):
                self.update_idletasks()
                print(*sorted(self.rows.get(0, "end")), self.winfo_ismapped(), sep="\\n")
                self.destroy()

    window = SelfClosingWindow(len(paths))
    window.wait_visibility()
    show_hashes(window, paths)
"""


@pytest.fixture
def display(monkeypatch):
    if shutil.which("Xvfb") is None and not os.environ.get("REQUIRE_XVFB"):
        pytest.skip("Xvfb is not installed")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            monkeypatch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
            yield
        finally:
            server.terminate()


def test_workers_update_the_window_through_the_gui_thread(display, tmp_path):
    paths = [tmp_path / f"{index}.txt" for index in range(20)]
    expected_rows = ["No such file or directory  missing"]
    for path in paths:
        path.write_text(path.name)
        expected_rows.append(f"{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}  {path.name}")
    output = run_script(SCRIPT, EXAMPLES, *paths, tmp_path / "missing")
    assert output == [*sorted(expected_rows), "1"]
