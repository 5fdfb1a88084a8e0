"""Runs the tests of the Metal device over the stand-in, under the sanitizers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.standin import build, requirements

# A finding goes straight to the descriptor of standard error, so pytest must not capture that.
PYTEST = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider"]
METAL_TESTS = ["--device=metal", "-k", "metal", "--ignore=tests/standin"]
EVERYTHING, KERNELS = ["tests"], ["tests/test_conformance.py", "tests/gpu"]


@pytest.fixture(scope="module")
def sanitized():
    requirements.require_standin()
    return build.Build(sanitize=True).environment()


@pytest.mark.parametrize(
    ("tests", "runs"),
    [
        pytest.param(EVERYTHING, [("apple", 7), ("portable", 5)], id="everything"),
        pytest.param(KERNELS, [("apple", 5), ("portable", 7)], id="kernels, families swapped"),
        *(
            pytest.param(EVERYTHING, runs, id=name, marks=pytest.mark.slow)
            for name, runs in {
                "everything, families swapped": [("apple", 5), ("portable", 7)],
                "everything, auto": [("auto", 5), ("auto", 7)],
            }.items()
        ),
    ],
)
def test_the_metal_device_passes_its_tests(sanitized, tmp_path, tests, runs):
    """A run is a route and a GPU family. Two go side by side, since each keeps one core busy."""

    def run(route, family):
        return subprocess.run(
            [*PYTEST, *METAL_TESTS, *tests, f"--basetemp={tmp_path / f'{route}{family}'}"],
            env={**sanitized, "MPSX_METAL_KERNELS": route, "MPSX_STANDIN_FAMILY": str(family)},
            cwd=build.ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=1800,
        )

    with ThreadPoolExecutor(len(runs)) as pool:
        results = list(pool.map(run, *zip(*runs, strict=True)))
    for (route, family), result in zip(runs, results, strict=True):
        print(f"{route} on Apple{family}:", result.stdout.decode(errors="replace")[-20000:])
    assert [result.returncode for result in results] == [0] * len(runs)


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
