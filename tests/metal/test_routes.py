"""Finding the GPU, choosing a route, and the record that `mpsx check` leaves for `auto`."""

import json

import pytest

import mpsx._cli
from mpsx._cli import check
from mpsx._cli.check_worker import Result

from .support import python

PRODUCT = "MPSNDArrayMatrixMultiplication[f32,f32>f32]"
COPY = "MPSNDArrayIdentity[f32]"
CHECKED = ("MatrixMultiplication/float32-range", "Identity/float32-plain")

KEYS_THAT_RAN = """
import json, mpsx
x = mpsx.zeros((4, 4), device="metal")
cb = x.device.command_buffer()
mpsx.MatrixMultiplication().encode(cb, x, x)
mpsx.Identity().encode(cb, x)
names = [entry.implementation for entry in cb.compile().profile()]
print(json.dumps([name for name in names if not name.startswith("portable_")]))
"""


@pytest.fixture(autouse=True)
def _not_twice(metal):
    if metal.details["kernels"] == "portable":
        pytest.skip("these choose their own routes, and run with the other routes' tests")


def keys_that_ran(cache, route="auto", **variables):
    child = python("-c", KEYS_THAT_RAN, MPSX_METAL_KERNELS=route, MPSX_CACHE_DIR=cache, **variables)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


@pytest.mark.parametrize(
    ("route", "keys"), [("", [PRODUCT]), ("apple", [PRODUCT, COPY]), ("portable", [])]
)
def test_routes_with_no_record(metal, tmp_path, route, keys):
    log = tmp_path / "log"
    assert keys_that_ran(tmp_path, route, MPSX_METAL_LOG=log) == keys
    assert log.read_text().split() == keys


def test_record_adds_and_removes_keys_and_junk_is_ignored(metal, tmp_path):
    lines = [b"\xff\0" * 500, b"passed", f"passed {COPY}".encode(), f"failed {PRODUCT}".encode()]
    (tmp_path / metal.details["check record"]).write_bytes(b"\n".join(lines))
    assert keys_that_ran(tmp_path) == [COPY]


@pytest.mark.parametrize("variable", ["MPSX_STANDIN_OS_VERSION", "MPSX_STANDIN_GPU_NAME"])
def test_record_is_for_one_build_and_gpu(metal, standin, tmp_path, variable):
    (tmp_path / metal.details["check record"]).write_text(f"passed {COPY}\n")
    assert keys_that_ran(tmp_path, **{variable: "../another (Paravirtual)"}) == [PRODUCT]


def test_unknown_route_is_an_error_for_the_default_device_too(metal):
    child = python("-c", "import mpsx; mpsx.device()", MPSX_METAL_KERNELS="Apple", MPSX_DEVICE="")
    assert 'is "Apple"; it must be auto, apple or portable' in child.stderr


FALL_BACK = """
import mpsx
print(mpsx.device().kind, mpsx.MatrixMultiplication()([[2.0]], [[3.0]]).numpy())
mpsx.device("metal")
"""


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("no_device", "no GPU"), ("unsupported_device", "M1 or later"), ("old_family", "M1 or later")],
)
def test_without_a_usable_gpu_the_cpu_works(standin, fault, reason):
    child = python(
        "-c", FALL_BACK, MPSX_STANDIN_FAULTS=fault, MPSX_STANDIN_FAMILY=7, MPSX_DEVICE=""
    )
    assert child.stdout == "cpu [[6.]]\n"
    assert "UnavailableError" in child.stderr and reason in child.stderr


def test_paravirtual_gpu_is_accepted(standin, tmp_path):
    name = "Apple Paravirtual device"
    assert keys_that_ran(tmp_path, MPSX_STANDIN_FAMILY=5, MPSX_STANDIN_GPU_NAME=name)


def test_key_passes_only_if_shown_and_never_in_a_failure():
    def result(verdict, shown, begun):
        return Result("case", verdict, "", frozenset(shown), frozenset(begun))

    results = [
        result("aborted", "", "a"),
        result("passed", "abcx", "abcd"),
        result("wrong", "", "b"),
    ]
    assert check.judge_keys(results) == {"a": "failed", "b": "failed", "c": "passed"}


@pytest.fixture
def run_check(metal, tmp_path, monkeypatch, capsys):
    """Runs `mpsx check` on one case of a product and one of a copy."""
    cases = [case for case in check.CASES if case.name in CHECKED]
    assert len(cases) == 2
    monkeypatch.setattr(check, "CASES", cases)
    monkeypatch.setattr(check, "cache_directory", lambda: str(tmp_path))
    monkeypatch.setenv("MPSX_CACHE_DIR", str(tmp_path))

    def run(*words):
        status = mpsx._cli.main(["check", "--device", "metal", *words])
        record = tmp_path / metal.details["check record"]
        return status, capsys.readouterr().out, record.exists() and record.read_text().splitlines()

    return run


def test_check_enables_what_passed(run_check, tmp_path):
    status, report, record = run_check("--route", "apple")
    assert status == 0 and "Every case passed" in report
    assert f"passed {COPY}" in record
    assert keys_that_ran(tmp_path) == [PRODUCT, COPY]


@pytest.mark.parametrize(
    ("fault", "verdict", "words"), [("abort", "aborted", []), ("wrong", "wrong", ["--route=apple"])]
)
def test_check_survives_a_bad_kernel_and_auto_avoids_it(
    run_check, standin, monkeypatch, fault, verdict, words
):
    monkeypatch.setenv("MPSX_STANDIN_FAULTS", f"{fault}:MPSNDArrayMatrixMultiplication")
    status, report, record = run_check(*words)
    assert status == 1 and "Findings: 1." in report
    assert f"metal/apple: {CHECKED[0]}: {verdict}" in report and f"used {PRODUCT}" in report
    assert f"failed {PRODUCT}" in record and f"passed {COPY}" in record


def test_check_of_some_cases_records_nothing(run_check):
    status, report, record = run_check("--route", "apple", "-k", "Identity")
    assert status == 0 and "Nothing was recorded" in report and not record


def test_check_gives_up_on_a_case_that_takes_too_long(run_check):
    status, report, _ = run_check("--route", "portable", "--timeout", "0.001")
    assert status == 1 and report.count("hung") == 2
