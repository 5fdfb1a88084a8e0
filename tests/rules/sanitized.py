"""Builds the core and the CPU back end with sanitizers, under build/."""

import fcntl
import os
import shutil
import subprocess
import sys

import pytest

from tools import libmpsx

from .support import ROOT

CLANG = shutil.which("clang-19")
FLAGS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}
# In unrolled kernels these checks take most of the compile time, and ASan sees their effects.
CHEAPER = ["-fno-sanitize=pointer-overflow,null,object-size"]
ENVIRONMENT = {
    "MPSX_CPU_ISA": "portable",
    "MPSX_NUM_THREADS": "2",
    "ASAN_OPTIONS": "allocator_may_return_null=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1",
}


@pytest.fixture(autouse=True)
def compiler_present(request):
    if sys.platform != "linux":
        pytest.skip("the sanitized builds need Linux's linker")
    if request.config.getoption("--device") not in (None, "cpu"):
        pytest.skip("the sanitized builds have only the CPU device")
    if not CLANG:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the sanitized builds need clang-19: apt-get install clang-19 libclang-rt-19-dev")


def build(name, sanitizer, files=(), link=(), instruction_set="portable"):
    """Links the library with those files. Only one instruction set's kernels are instrumented,
    since each takes long to compile."""
    directory = ROOT / "build" / "sanitized"
    directory.mkdir(parents=True, exist_ok=True)

    def compile_objects(group, paths, flags):
        command = [CLANG, *libmpsx.C_FLAGS, "-O1", "-gline-tables-only", *flags]
        return libmpsx.compile_objects(paths, command, directory / group)

    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        paths = [*libmpsx.sources(None), libmpsx.embed_kernels(None, directory), *files]
        kernels = [path for path in paths if path.parent.name == "isa"]
        chosen = [path for path in kernels if path.stem == instruction_set]
        coverage = ["-fsanitize=fuzzer-no-link"] if sanitizer == "address" else []
        flags = FLAGS[sanitizer]
        objects = compile_objects(
            sanitizer, [p for p in paths if p not in kernels], flags + coverage
        )
        objects += compile_objects(f"{sanitizer}-kernels", chosen, flags + CHEAPER)
        objects += compile_objects("plain-kernels", [p for p in kernels if p not in chosen], [])
        target = directory / f"{sanitizer}-{instruction_set}-{name}"
        subprocess.run([CLANG, *flags, *objects, *link, "-lm", "-o", target], check=True)
    return target


def run(*command, environment=(), cwd=ROOT):
    inherited = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | ENVIRONMENT | dict(environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=3600,
    )
    assert done.returncode == 0, done.stdout[-8000:]
