"""Runs the tests of the Metal device over the stand-in, under the sanitizers, on each route."""

import subprocess
import sys

import pytest

from tests.standin import build, requirements

ROUTES = ("apple", "portable")
# A finding goes straight to the descriptor of standard error, so pytest must not capture that.
PYTEST = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider"]
METAL_TESTS = ["--device=metal", "-k", "metal", "--ignore=tests/standin", "tests"]


@pytest.fixture(scope="module")
def sanitized():
    requirements.require_standin()
    return build.Build(sanitize=True).environment()


@pytest.fixture(scope="module")
def runs(sanitized, tmp_path_factory):
    """Each route's process and log. They run side by side, since each keeps about one core busy."""
    started = {}
    for route in ROUTES:
        directory = tmp_path_factory.mktemp(route)
        with open(directory / "log", "w") as log:
            process = subprocess.Popen(
                [*PYTEST, *METAL_TESTS, f"--basetemp={directory / 'tests'}"],
                env={**sanitized, "MPSX_METAL_KERNELS": route},
                cwd=build.ROOT,
                stdout=log,
                stderr=log,
            )
        started[route] = process, directory / "log"
    yield started
    for process, _ in started.values():
        process.kill()
        process.wait()


@pytest.mark.parametrize("route", ROUTES)
def test_the_metal_device_passes_its_tests(runs, route):
    process, log = runs[route]
    code = process.wait(timeout=1800)
    print(log.read_text(errors="replace")[-20000:])
    assert code == 0


def run_after_opening_the_device(environment, statement):
    program = f"import ctypes, mpsx; mpsx.device('metal'); c = ctypes.CDLL(None); {statement}"
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, cwd=build.ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    "leak",
    [
        "c.standin_new_queue()",
        "c.mpsx_kernel_identity(ctypes.byref(ctypes.c_void_p()))",
    ],
    ids=["an Objective-C object", "a C allocation"],
)
def test_no_suppression_hides_a_leak_of_ours(sanitized, leak):
    result = run_after_opening_the_device(sanitized, f"[{leak} for _ in range(3)]")
    assert result.returncode != 0
    assert "LeakSanitizer: detected memory leaks" in result.stderr
