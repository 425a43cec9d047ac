"""The package's types, as a user's type checker sees them."""

import os
import subprocess
import sys

import pytest
from support import TESTS


def test_the_item_type_of_a_port_propagates_to_handlers():
    pytest.importorskip("mypy")
    options = ["--strict", "--config-file=", f"--cache-dir={os.devnull}", "--follow-imports=silent"]
    process = subprocess.run(
        [sys.executable, "-m", "mypy", *options, TESTS / "programs" / "typed_usage.py"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
