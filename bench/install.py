"""Install the harness's tools, and each peer that has a wheel for this interpreter.

Peers are installed one at a time: no environment marker identifies a free-threaded build, and pip
installs nothing from a requirements file if one line fails.
"""

import subprocess
import sys
from pathlib import Path

BENCH_DIRECTORY = Path(__file__).parent
PIP_INSTALL = (sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")


def main() -> None:
    subprocess.run([*PIP_INSTALL, "-r", str(BENCH_DIRECTORY / "requirements.txt")], check=True)
    for peer in (BENCH_DIRECTORY / "peers.txt").read_text().splitlines():
        if not peer or peer.startswith("#"):
            continue
        # faster-fifo publishes only its source, which needs a C++ compiler.
        command = [*PIP_INSTALL, "--only-binary=:all:", "--no-binary=faster-fifo", peer]
        pip = subprocess.run(command, capture_output=True, text=True, check=False)
        if pip.returncode:
            reason = pip.stderr.strip().rpartition("\n")[2]
            print(f"Skipping {peer}\n  {reason}")


if __name__ == "__main__":
    main()
