"""`mpsx check` on Metal, and how far `auto` trusts the record that it leaves."""

import json
from dataclasses import replace

import pytest

import mpsx._cli
from mpsx._cli import check, check_bench
from mpsx._conformance import sizes

from .support import python

DENSE = "MPSNDArrayMatrixMultiplication"
PRODUCT, COPY = f"{DENSE}[f32,f32>f32]", "MPSNDArrayIdentity[f32]"
CHECKED = ("MatrixMultiplication/float32-plain", "Identity/float32-plain")

# Holds each product to NumPy's, and prints whether Apple's kernel ran it.
PRODUCTS = """
import json, sys, mpsx, numpy as np
from tests.metal.support import apple_keys, owned, profiled, small_integers
device, ran = mpsx.device("metal"), []
for m, k, n, *how in json.loads(sys.argv[1]):
    a, b = small_integers((m, k)), small_integers((k, n), seed=1)
    right = owned(b.T.copy(), device).T if how == ["transposed"] else owned(b, device)
    out = mpsx.zeros((m, n), device=device)
    if how == ["far"]:
        out = mpsx.empty((2**29 + m * n,), device=device)[2**29 :].reshape((m, n))
    names = profiled(mpsx.MatrixMultiplication(), owned(a, device), right, out=out)
    np.testing.assert_array_equal(out.numpy(), a @ b)
    ran.append(bool(apple_keys(names)))
print(json.dumps(ran))
"""


@pytest.fixture(autouse=True)
def _not_twice(metal):
    if metal.details["kernels"] == "portable":
        pytest.skip("these choose their own routes, and run with the other routes' tests")


@pytest.fixture
def record(metal, tmp_path, monkeypatch):
    monkeypatch.setattr("mpsx._cli.check_record.cache_directory", lambda: str(tmp_path))
    monkeypatch.setenv("MPSX_CACHE_DIR", str(tmp_path))
    return tmp_path / metal.details["check record"]


def run_products(products, route="auto"):
    return python("-c", PRODUCTS, json.dumps(products), MPSX_METAL_KERNELS=route)


def assert_auto(*, apple=(), portable=()):
    child = run_products([*apple, *portable])
    assert child.returncode == 0, child.stderr
    assert json.loads(child.stdout) == [True] * len(apple) + [False] * len(portable)


def line(verdict, m, k, n):
    return f"{verdict} {PRODUCT} {m}x{k},{k}x{n},{m}x{n}\n"


def test_auto_takes_only_calls_within_one_that_passed(record):
    record.write_text(line("passed", 100, 10, 10) + line("passed", 10, 10, 100))
    assert_auto(
        apple=[(100, 10, 10), (2, 2, 2), (10, 9, 100)],
        portable=[
            *[(101, 10, 10), (10, 11, 10), (10, 10, 101)],
            (11, 10, 11),  # each length has passed, but not with the others
            (1, 10, 10),
            (10, 10, 10, "transposed"),
        ],
    )


@pytest.mark.slow
def test_auto_does_not_trust_an_array_far_into_its_buffer(metal, record):
    if int(metal.details["largest buffer"]) < 2**31 + 400:
        pytest.skip("this GPU has no buffer that large")
    record.write_text(line("passed", 10, 10, 10))
    assert_auto(apple=[(10, 10, 10)], portable=[(10, 10, 10, "far")])


def test_a_record_of_the_first_release_is_trusted_for_no_size(record):
    for path in (record, record.with_name(record.name.replace("check-2-", "check-1-"))):
        path.write_text(f"passed {PRODUCT}\n")
    assert len(list(record.parent.glob("*.txt"))) == 2
    assert_auto(portable=[(4, 4, 4), (64, 64, 64)])


def test_the_nearest_timing_chooses_but_never_extends_trust(record):
    lines = [("passed", 64), ("slower", 4), ("faster", 64), ("faster", 100)]
    record.write_text("".join(line(verdict, side, side, side) for verdict, side in lines))
    assert_auto(
        apple=[(64, 64, 64), (20, 20, 20)], portable=[(4, 4, 4), (12, 12, 12), (65, 64, 64)]
    )


@pytest.fixture
def run_check(record, monkeypatch, capsys):
    """Runs `mpsx check` on one case of a product and one of a copy, with small probes."""
    cases = {case.name: case for case in check.CASES}
    for name, elements in {"SMALL": 2**10, "MEDIUM": 2**12, "LARGE": 2**14}.items():
        monkeypatch.setattr(sizes, name, elements)
    monkeypatch.setattr(sizes, "MODEL_SIZES", [(200, 128, 100)])

    def run(*words, chosen=CHECKED):
        monkeypatch.setattr(check, "CASES", [cases[name] for name in chosen])
        status = mpsx._cli.main(["check", "--device", "metal", *words])
        return status, capsys.readouterr().out

    return run


@pytest.mark.slow
def test_check_enables_what_passed_as_far_as_it_tried(run_check, record):
    status, report = run_check("--route", "apple")
    assert status == 0 and "Every case passed" in report
    assert f"passed {COPY} " in record.read_text()
    assert_auto(
        apple=[(128, 128, 128), (200, 128, 100), (17, 963, 17)],
        portable=[(129, 128, 128), (17, 964, 17)],
    )


@pytest.mark.parametrize(
    ("fault", "verdict", "variable", "size", "below", "beyond"),
    [
        pytest.param(
            "wrong",
            "wrong",
            "LENGTH",
            300,
            [(17, 240, 17), (128,) * 3],
            [(4, 301, 4), (301, 4, 4)],
            marks=pytest.mark.slow,
        ),
        ("abort", "aborted", "ELEMENTS", 5000, [(64,) * 3, (240, 17, 17)], [(71, 4, 71)]),
    ],
)
def test_auto_is_right_on_both_sides_of_a_size_at_which_a_kernel_fails(
    run_check, record, standin, monkeypatch, fault, verdict, variable, size, below, beyond
):
    monkeypatch.setenv("MPSX_STANDIN_FAULTS", f"{fault}:{DENSE}")
    monkeypatch.setenv(f"MPSX_STANDIN_SOUND_{variable}", str(size))
    assert run_products(beyond[:1], "apple").returncode != 0
    assert_auto(portable=below + beyond)

    status, report = run_check("--route", "apple")
    assert status == 1 and f"metal/sizes: MatrixMultiplication: {verdict}" in report
    assert "passed MPSNDArrayIdentity[f32T] 128x128T,128x128" in record.read_text()
    assert_auto(apple=below, portable=[*beyond, (2, 20000, 2)])


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        pytest.param("abort", "aborted", [], marks=pytest.mark.slow),
        ("wrong", "wrong", ["--route=apple"]),
    ],
)
def test_check_survives_a_bad_kernel_and_auto_avoids_it(
    run_check, record, standin, monkeypatch, fault, verdict, words
):
    monkeypatch.setenv("MPSX_STANDIN_FAULTS", f"{fault}:{DENSE}")
    status, report = run_check(*words, "--budget", "1e-9")
    assert status == 1 and "Findings: 1." in report
    assert f"metal/apple: {CHECKED[0]}: {verdict}" in report and f"used {PRODUCT}" in report
    assert DENSE not in record.read_text() and COPY in record.read_text()


@pytest.mark.slow
def test_an_abort_costs_no_other_use_in_the_same_case(run_check, record, standin, monkeypatch):
    monkeypatch.setenv("MPSX_STANDIN_FAULTS", "abort:MPSNDArrayLUTDequantize")
    monkeypatch.setenv("MPSX_STANDIN_SOUND_LENGTH", "100")  # a table of uint8 codes is longer
    status, _ = run_check("--route=apple", "--budget=1e-9", chosen=["LUTDequantize/shared"])
    text = record.read_text()
    assert status == 1 and "MPSNDArrayLUTDequantize[u8" not in text
    assert "MPSNDArrayLUTDequantize[u4" in text


def test_sizes_that_there_was_no_time_for_are_not_trusted(run_check):
    status, report = run_check("--route", "apple", "--budget", "1e-9")
    assert status == 0 and "sizes were left untried" in report
    assert_auto(apple=[(32, 64, 48)], portable=[(33, 64, 48)])


def test_check_of_some_cases_records_nothing(run_check, record):
    status, report = run_check("--route", "apple", "-k", "Identity", "--budget", "1e-9")
    assert status == 0 and "Nothing was recorded" in report and not record.exists()


def test_check_gives_up_on_a_case_that_takes_too_long(run_check):
    status, report = run_check("--route", "portable", "--timeout", "0.001")
    assert status == 1 and report.count("hung") == 2


def test_bench_records_the_faster_route_of_each_call(run_check, record, monkeypatch):
    transpose = check_bench.WORKLOADS[-1]
    arguments = {**transpose.probe.arguments, "shape": (8, 8)}
    small = replace(transpose, probe=replace(transpose.probe, arguments=arguments))
    monkeypatch.setattr(check_bench, "WORKLOADS", [small])
    monkeypatch.setattr(check_bench, "PEERS", {})
    status, out = run_check("--bench", "--json", chosen=CHECKED[1:])
    report = json.loads(out)
    assert status == 0
    assert COPY in {choice["key"] for choice in report["choices"]}
    for choice in report["choices"]:
        verdict = "slower" if choice["portable"] < choice["apple"] else "faster"
        assert f"{verdict} {choice['key']} {choice['shapes']}\n" in record.read_text()
    ran_apple = {
        route: cell["apple"] for route, cell in report["speed"]["metal"][small.name].items()
    }
    is_faster = "faster MPSNDArrayIdentity[f32T] 8x8T,8x8\n" in record.read_text()
    assert ran_apple == {"portable": False, "apple": True, "auto": is_faster}
