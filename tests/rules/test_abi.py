"""Builds the C programs in abi/ with the core and the CPU back end, and runs them sanitized."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools import libmpsx

from .support import ROOT

SOURCES = Path(__file__).parent / "abi"
CLANG = shutil.which("clang-19")
SANITIZERS = {
    "address": ["-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}
ALLOCATORS = "malloc calloc realloc aligned_alloc posix_memalign strdup mmap pthread_create"
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "MPSX_NUM_THREADS": "2",
    "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=32",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1",
}
JOB_KINDS = 30

# Inputs with which the fuzzer once found a fault, in hexadecimal.
FINDINGS = []


@pytest.fixture(autouse=True)
def compiler_present(request):
    if sys.platform != "linux":
        pytest.skip("the C programs need Linux's linker and sanitizers")
    if request.config.getoption("--device") not in (None, "cpu"):
        pytest.skip("the C programs use the CPU device")
    if not CLANG:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the C programs need clang-19: apt-get install clang-19 libclang-rt-19-dev")


def build(name, sanitizer, *link):
    directory = ROOT / "build" / f"abi-{sanitizer}"
    directory.mkdir(parents=True, exist_ok=True)
    command = [CLANG, *libmpsx.C_FLAGS, "-O1", "-gline-tables-only", *SANITIZERS[sanitizer]]
    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        files = [*libmpsx.sources(None), libmpsx.embed_kernels(None, directory)]
        files += [SOURCES / "job.c", SOURCES / f"{name}.c"]
        objects = libmpsx.compile_objects(files, command, directory)
        subprocess.run([*command, *objects, *link, "-lm", "-o", directory / name], check=True)
    return directory / name


def run(*command, **options):
    done = subprocess.run(
        command, env=ENVIRONMENT, capture_output=True, errors="replace", timeout=3600, **options
    )
    assert done.returncode == 0, done.stderr[-8000:]


def test_bad_arguments():
    run(build("arguments", "address"))


@pytest.mark.parametrize("ways", [[], pytest.param(["all"], marks=pytest.mark.slow)], ids=str)
def test_each_allocation_may_fail(ways):
    wraps = [f"-Wl,--wrap={name}" for name in ALLOCATORS.split()]
    run(build("allocations", "address", *wraps), *ways)


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_threads(sanitizer):
    run(build("threads", sanitizer))


@pytest.mark.parametrize("runs", [20_000, pytest.param(2_000_000, marks=pytest.mark.slow)])
def test_fuzzing(tmp_path, runs):
    valid_jobs = [bytes([kind, kind, *bytes(120)]) for kind in range(JOB_KINDS)]
    for index, seed in enumerate([*valid_jobs, *map(bytes.fromhex, FINDINGS)]):
        (tmp_path / str(index)).write_bytes(seed)
    # Arrays that are too large must reach the allocator, whose refusal is the library's to handle.
    options = [f"-runs={runs}", "-seed=1", "-max_len=200", "-timeout=60", "-malloc_limit_mb=-1"]
    run(build("fuzz", "address", "-fsanitize=fuzzer"), *options, tmp_path, cwd=tmp_path)
