"""Finding the GPU, choosing a route, and the record that `mpsx check` leaves for `auto`."""

import json

import pytest

from .support import python

PRODUCT = "MPSNDArrayMatrixMultiplication[f32,f32>f32]"
COPY, SHAPES = "MPSNDArrayIdentity[f32]", "16,16"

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
    ("route", "keys"), [("", []), ("apple", [PRODUCT, COPY]), ("portable", [])]
)
def test_routes_with_no_record(metal, tmp_path, route, keys):
    log = tmp_path / "log"
    assert keys_that_ran(tmp_path, route, MPSX_METAL_LOG=log) == keys
    assert log.read_text().split()[::2] == keys


def test_record_adds_keys_and_junk_is_ignored(metal, tmp_path):
    lines = [
        b"\xff\0" * 500,
        b"passed",
        f"passed {COPY} {SHAPES}".encode(),
        f"passed {PRODUCT}".encode(),
    ]
    (tmp_path / metal.details["check record"]).write_bytes(b"\n".join(lines))
    assert keys_that_ran(tmp_path) == [COPY]


@pytest.mark.parametrize("variable", ["MPSX_STANDIN_OS_VERSION", "MPSX_STANDIN_GPU_NAME"])
def test_record_is_for_one_build_and_gpu(metal, standin, tmp_path, variable):
    (tmp_path / metal.details["check record"]).write_text(f"passed {COPY} {SHAPES}\n")
    assert keys_that_ran(tmp_path, **{variable: "../another (Paravirtual)"}) == []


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
    assert keys_that_ran(tmp_path, "apple", MPSX_STANDIN_FAMILY=5, MPSX_STANDIN_GPU_NAME=name)
