"""Checks the Spin models in tests/csrc/models, with the memory orderings read from csrc."""

import functools
import re
import shutil
from typing import NamedTuple

import pytest
from support.c_programs import COMPILER, CSRC, TESTS, run_checked, run_command, skip_unless_in_ci

pytestmark = pytest.mark.native

MODELS = TESTS / "csrc/models"
ATOMICS_HEADER = "base/atomics.h"
# For each model, the pattern in Spin's report when the protocol fails.
FAILURE_PATTERNS = {
    "link": r"\(waiter\) .* \(invalid end state\)",
    "sleep": r"\(idle_worker\) .* \(invalid end state\)",
    "deque": "assertion violated",
}
SITE_PATTERN = re.compile(
    r"^ \* (ordering|assumed) (\w+): (\S+) (\w+) (load|store) (\S+)(?: #(\d))?$", re.M
)
ARGUMENTS = r"(?:[^()]|\([^()]*\))*"


class Site(NamedTuple):
    """One load or store in csrc, as a model names it."""

    role: str
    name: str
    file: str
    function: str
    operation: str
    address: str
    occurrence: str

    def find_call(self, text):
        body = re.search(rf"^\w[^\n;]*\b{self.function}\([^;{{]*\{{.*?^}}", text, re.M | re.S)
        assert body, f"{self.file} no longer defines {self.function}"
        macro = "load" if self.operation == "load" else "store|store_unless_gil"
        call = re.compile(rf"ccr_({macro})\(({re.escape(self.address)},{ARGUMENTS})\)")
        calls = list(call.finditer(text, *body.span()))
        assert len(calls) > 1 if self.occurrence else len(calls) == 1, (self, calls)
        return calls[int(self.occurrence or 1) - 1]

    def get_ordering(self, csrc):
        macro, arguments = self.find_call((csrc / self.file).read_text()).groups()
        if macro == "store_unless_gil":
            shim = (csrc / ATOMICS_HEADER).read_text()
            return re.search(r"(?s)#define ccr_store_unless_gil.*?: ccr_store.*?(\w+)\)\)", shim)[1]
        return arguments.split()[-1]

    def weaken_ordering(self, csrc):
        text = (csrc / self.file).read_text()
        call = self.find_call(text)
        arguments = call[2].removesuffix(", seq_cst")
        weaker = "acquire" if self.operation == "load" else "release"
        weakened = f"ccr_{self.operation}({arguments}, {weaker})"
        (csrc / self.file).write_text(text[: call.start()] + weakened + text[call.end() :])


def list_sites(model, role):
    found = SITE_PATTERN.findall((MODELS / f"{model}.pml").read_text())
    return [Site(*fields) for fields in found if fields[0] == role]


def parametrize_sites(role):
    return [
        pytest.param(model, site, id=f"{model}-{site.name}")
        for model in FAILURE_PATTERNS
        for site in list_sites(model, role)
    ]


def declare_orderings(model):
    names = [site.name for site in list_sites(model, "ordering")]
    reads = " ".join(f'now.{name} = !strcmp(getenv("{name}"), "seq_cst");' for name in names)
    return f"bool {', '.join(names)};\n#define READ_ORDERINGS c_code {{ {reads} }}\n"


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    if not shutil.which("spin"):
        skip_unless_in_ci("THE MEMORY ORDERINGS WERE NOT CHECKED: install spin")

    @functools.cache
    def build_verifier(model):
        directory = shutil.copytree(MODELS, tmp_path_factory.mktemp(model), dirs_exist_ok=True)
        (directory / "orderings.pml").write_text(declare_orderings(model))
        run_checked("spin", "-a", f"{model}.pml", cwd=directory)
        run_checked(*COMPILER, "-w", "-DSAFETY", "-DNOREDUCE", "pan.c", "-o", "pan", cwd=directory)
        return directory

    def verify(model, csrc):
        """Returns the error count, and a report with the trace of the first error."""
        directory = build_verifier(model)
        orderings = {site.name: site.get_ordering(csrc) for site in list_sites(model, "ordering")}
        report = run_command("./pan", "-n", "-w18", cwd=directory, **orderings).stdout
        errors = int(re.search(r"errors: (\d+)", report)[1])
        if errors:
            return errors, report + run_command("./pan", "-r", cwd=directory, **orderings).stdout
        assert "too small" not in report and "not completed" not in report, report
        return errors, report

    return verify


@pytest.mark.parametrize("model", FAILURE_PATTERNS)
def test_the_protocol_is_correct_with_store_buffers(verify, model):
    errors, report = verify(model, CSRC)
    print(report)
    assert errors == 0


@pytest.mark.parametrize(("model", "site"), parametrize_sites("ordering"))
def test_weakening_an_ordering_in_the_source_is_caught(verify, model, site, tmp_path):
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    site.weaken_ordering(csrc)
    errors, report = verify(model, csrc)
    assert errors > 0
    assert re.search(FAILURE_PATTERNS[model], report)


@pytest.mark.parametrize("model", ["link", "deque"])
def test_weakening_the_shim_is_caught(verify, model, tmp_path):
    csrc = shutil.copytree(CSRC, tmp_path / "csrc")
    shim = csrc / ATOMICS_HEADER
    shim.write_text(shim.read_text().replace("value, seq_cst)", "value, release)"))
    errors, report = verify(model, csrc)
    assert errors > 0
    assert re.search(FAILURE_PATTERNS[model], report)


@pytest.mark.parametrize(("model", "site"), parametrize_sites("assumed"))
def test_what_a_model_assumes_is_sequentially_consistent(model, site):
    assert site.get_ordering(CSRC) == "seq_cst"


def test_every_read_modify_write_is_sequentially_consistent():
    text = "".join(path.read_text() for path in CSRC.rglob("*.[ch]"))
    assert set(re.findall(r"\batomic_\w+_explicit", text)) == {
        "atomic_load_explicit",
        "atomic_store_explicit",
    }
