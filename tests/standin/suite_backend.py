"""Runs the tests of the Metal device over the stand-in, under the sanitizers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.standin import build, requirements

# A finding goes straight to the descriptor of standard error, so pytest must not capture that.
PYTEST = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider"]
METAL_TESTS = ["--device=metal", "-k", "metal", "--ignore=tests/standin"]
# Every shader that a test needs is compiled with the sanitizers, so CI runs only these.
RULES = [f"tests/rules/test_{name}.py" for name in ("faults", "lifetimes", "order")]
USUAL_RUNS = [
    ("apple", 7, ["tests/test_conformance.py"]),
    ("apple", 7, ["tests/metal"]),
    ("portable", 5, [*RULES, "tests/compiled/test_passes.py", "tests/llm/test_model.py"]),
]


@pytest.fixture(scope="module")
def sanitized():
    requirements.require_standin()
    return build.Build(sanitize=True).environment()


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param(USUAL_RUNS, id="usual"),
        *(
            pytest.param(
                [(route, family, ["tests"]) for family in (5, 7)], id=route, marks=pytest.mark.slow
            )
            for route in ("apple", "portable", "auto")
        ),
    ],
)
def test_the_metal_device_passes_its_tests(sanitized, tmp_path, runs):
    """A run is a route, a GPU family and some tests."""

    def run(number, route, family, tests):
        return subprocess.run(
            [*PYTEST, *METAL_TESTS, *tests, f"--basetemp={tmp_path / str(number)}"],
            env={**sanitized, "MPSX_METAL_KERNELS": route, "MPSX_STANDIN_FAMILY": str(family)},
            cwd=build.ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=7200,
        )

    with ThreadPoolExecutor(len(runs)) as pool:
        results = list(pool.map(run, range(len(runs)), *zip(*runs, strict=True)))
    for (route, family, _), result in zip(runs, results, strict=True):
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
