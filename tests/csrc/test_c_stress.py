"""Builds the programs in stress/ against csrc alone, and runs them under the sanitizers.

CC chooses the compiler. STRESS_SCALE=20 runs every scenario twenty times as long.
"""

import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.c_programs import COMPILER, CSRC, TESTS, run_checked, run_command, skip_unless_in_ci

pytestmark = pytest.mark.native

PROGRAMS = TESTS / "csrc/stress"

FLAGS = [
    *("-std=c11", "-Wall", "-Wextra", "-Werror", "-O1", "-g", "-pthread"),
    *("-fno-omit-frame-pointer", "-fno-sanitize-recover=all"),
    *("-D_GNU_SOURCE=", "-DCCR_TINY", "-DCCR_PARALLEL"),
    *("-iquote", CSRC, "-include", PROGRAMS / "jitter.h"),
]
SANITIZERS = {"tsan": "-fsanitize=thread", "asan-ubsan": "-fsanitize=address,undefined"}
# These replace the caller's settings, so that the environment cannot add suppressions.
SANITIZER_OPTIONS = {
    "TSAN_OPTIONS": "halt_on_error=1",
    "ASAN_OPTIONS": "detect_stack_use_after_return=1",
    "LSAN_OPTIONS": "",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}

# A variant is a list of -D and -U flags.
POSIX_ONLY = ["-DCCR_POSIX_ONLY"]
NO_MONITOR = ["-DCCR_MONITOR_PERIOD=(36000 * CCR_SECOND)"]
FULL_SIZE = ["-UCCR_TINY", "-UCCR_PARALLEL"]  # the sizes and layout of a build with the GIL


def select_used_flags(variant, text):
    return tuple(flag for flag in variant if flag[2:].partition("=")[0] in text)


class Toolchain:
    """Builds programs for one sanitizer, and shares the objects that they have in common."""

    def __init__(self, sanitizer, directory):
        self.sanitizer = sanitizer
        self.directory = directory
        self.objects = {}

    def get_link_error(self):
        """Returns the compiler's output if an empty program fails to link, else None."""
        source = self.directory / "empty.c"
        source.write_text("int main(void) { return 0; }\n")
        result = run_command(*COMPILER, self.sanitizer, source, "-o", self.directory / "empty")
        return result.stdout if result.returncode else None

    def build(self, name, variant):
        sources = [PROGRAMS / f"{name}.c", *sorted(CSRC.rglob("*.c"))]
        text = "".join(path.read_text() for path in CSRC.rglob("*.[ch]"))
        assert select_used_flags(variant, text) == tuple(variant), "csrc lacks a variant's macro"
        with ThreadPoolExecutor(2) as pool:
            objects = list(pool.map(lambda source: self.compile_object(source, variant), sources))
        self.compile(*objects, "-o", self.directory / name)
        return self.directory / name

    def compile_object(self, source, variant):
        text = "".join(path.read_text() for path in [source, *CSRC.rglob("*.h")])
        flags = select_used_flags(variant, text)
        if (source, flags) not in self.objects:
            output = self.directory / f"{source.stem}-{uuid.uuid4().hex}.o"
            self.compile(*flags, "-c", source, "-o", output)
            self.objects[source, flags] = output
        return self.objects[source, flags]

    def compile(self, *arguments):
        run_checked(*COMPILER, *FLAGS, self.sanitizer, *arguments)


@pytest.fixture(scope="module", params=SANITIZERS)
def toolchain(request, tmp_path_factory):
    toolchain = Toolchain(SANITIZERS[request.param], tmp_path_factory.mktemp(request.param))
    link_error = toolchain.get_link_error()
    if link_error is not None:
        reason = f"THE C CORE WAS NOT STRESSED: no runtime for {toolchain.sanitizer}\n{link_error}"
        skip_unless_in_ci(reason)
    return toolchain


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        pytest.param("queue", [], id="queue"),
        pytest.param("queue", FULL_SIZE, id="queue-full-size"),
        pytest.param("deque", [], id="deque"),
        pytest.param("parking", [], id="parking"),
        pytest.param("parking", POSIX_ONLY, id="parking-posix"),
        pytest.param("timers", [], id="timers"),
        pytest.param("matching", [], id="matching"),
        pytest.param("scheduler", [], id="scheduler"),
        pytest.param("scheduler", NO_MONITOR, id="scheduler-unmonitored"),
        pytest.param("fork_join", [], id="fork-join"),
        pytest.param("words", [], id="words"),
        pytest.param("shm", [], id="shm"),
        pytest.param("shm", FULL_SIZE, id="shm-full-size"),
    ],
)
def test_the_stress_program_passes(toolchain, name, variant):
    result = run_command(toolchain.build(name, variant), **SANITIZER_OPTIONS)
    print(result.stdout)
    assert result.returncode != -signal.SIGALRM, "the last scenario in the output hung"
    assert result.returncode == 0
