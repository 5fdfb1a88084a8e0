"""The C programs in abi/, and the Python tests of the CPU device, under sanitizers."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .sanitized import CLANG, FLAGS, build, compiler_present, run  # noqa: F401

SOURCES = Path(__file__).parent / "abi"
ALLOCATORS = "malloc calloc realloc aligned_alloc posix_memalign strdup mmap pthread_create"
JOB_KINDS = 31

slow = pytest.mark.slow


def program(name, sanitizer="address", link=()):
    return build(name, sanitizer, [*SOURCES.glob("job*.c"), SOURCES / f"{name}.c"], link)


def test_bad_arguments():
    run(program("arguments"))


EACH_JOB = [pytest.param([str(kind)], marks=slow, id=str(kind)) for kind in range(JOB_KINDS)]


@pytest.mark.parametrize("job", [pytest.param([], id="some"), *EACH_JOB])
def test_each_allocation_may_fail(job):
    wraps = [f"-Wl,--wrap={name}" for name in ALLOCATORS.split()]
    run(program("allocations", link=wraps), *job)


@pytest.mark.parametrize("sanitizer", FLAGS)
def test_threads(sanitizer):
    run(program("threads", sanitizer))


def seeds():
    """Each job as it is, and with every mix of usual, empty and huge lengths for m, n and k."""
    usual, empty, huge = [0], [224, 0], [248, 8]
    for lengths in itertools.product([usual, empty, huge], repeat=3):
        for kind in range(JOB_KINDS):
            yield bytes([kind, kind, *itertools.chain(*lengths), *bytes(120)])


@pytest.mark.parametrize("runs", [10_000, pytest.param(1_000_000, marks=slow)])
def test_fuzzing(tmp_path, runs):
    for index, seed in enumerate(seeds()):
        (tmp_path / str(index)).write_bytes(seed)
    # A large allocation is to fail, for the library to handle, and not to stop the fuzzer.
    limits = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=32"}
    options = [f"-runs={runs}", "-seed=1", "-max_len=200", "-timeout=60", "-malloc_limit_mb=-1"]
    fuzzer = program("fuzz", link=["-fsanitize=fuzzer"])
    run(fuzzer, *options, tmp_path, environment=limits, cwd=tmp_path)


KERNEL_TESTS = [
    "tests/test_conformance.py",
    "tests/rules/test_properties.py",
    "tests/compiled/test_random_programs.py",
]


@pytest.mark.parametrize(
    "instruction_set",
    ["portable", *(pytest.param(name, marks=slow) for name in ("avx2", "avx512bw", "avx512"))],
)
def test_kernels(instruction_set):
    environment = {"MPSX_CPU_ISA": instruction_set, "MPSX_DEVICE": "cpu"}
    probe = [sys.executable, "-c", "import mpsx; mpsx.device()"]
    refusal = subprocess.run(probe, env=os.environ | environment, capture_output=True).stderr
    if b"MPSX_CPU_ISA" in refusal:
        pytest.skip(f"this processor lacks {instruction_set}")

    link = ["-shared", "-shared-libasan", "-Wl,-soname,libmpsx.so"]
    library = build("libmpsx.so", "address", link=link, instruction_set=instruction_set)
    ask = [CLANG, f"-print-file-name=libclang_rt.asan-{os.uname().machine}.so"]
    asan = subprocess.check_output(ask, text=True).strip()
    environment["LD_PRELOAD"] = f"{asan}:{library}"
    # The C programs look for leaks, without the interpreter's own in the way.
    environment["ASAN_OPTIONS"] = "allocator_may_return_null=1:detect_leaks=0"
    arguments = ["-qsx", "--device", "cpu", *KERNEL_TESTS]
    run(sys.executable, "-m", "pytest", *arguments, environment=environment)
