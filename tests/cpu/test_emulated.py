"""Runs kernels.c on processors that this machine lacks, under qemu."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rules.support import ROOT
from tools import libmpsx

KERNELS = (
    "small_gemm small_gemv gemm swapped_gemm gemv_rows gemv_columns "
    "q4_gemv q8_gemv lut4_gemv q4_fast_gemv "
    "q8_fast_gemv q4_fast_gemm q8_fast_gemm dequantize copy elementwise layer_norm argmax softmax "
    "sort rope reduce attention q4_fast_swapped_gemm q8_fast_swapped_gemm"
)
PACKAGES = "clang-19 lld-19 qemu-user libc6-dev-arm64-cross libgcc-12-dev-arm64-cross"


@pytest.fixture(scope="module")
def arm64_program():
    if sys.platform != "linux" or platform.machine() != "x86_64":
        pytest.skip("arm64 is emulated on x86-64 Linux")
    tools = map(shutil.which, ["clang-19", "ld.lld-19", "qemu-aarch64"])
    if not all(tools) or not Path("/usr/aarch64-linux-gnu/lib/libc.a").exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"the NEON kernels need an emulator: apt-get install {PACKAGES}")

    directory = ROOT / "build" / "arm64"
    compiler = ["clang-19", "--target=aarch64-linux-gnu"]
    files = [*libmpsx.sources(None), libmpsx.embed_kernels(None, directory)]
    files += Path(__file__).parent.glob("*.c")
    objects = libmpsx.compile_objects(files, [*compiler, *libmpsx.C_FLAGS, "-Werror"], directory)
    link = ["-static", "-fuse-ld=lld-19", "-pthread", "-lm", "-o", directory / "kernels"]
    subprocess.run([*compiler, *objects, *link], check=True)
    return directory / "kernels"


@pytest.mark.parametrize(
    ("processor", "isa"),
    [
        pytest.param("cortex-a76", "neon", id="with-dot-products"),
        pytest.param("cortex-a53", "neon", id="without-dot-products"),
        ("cortex-a53", "portable"),
    ],
)
def test_arm64(arm64_program, processor, isa):
    environment = {"PATH": os.environ["PATH"], "MPSX_CPU_ISA": "" if isa == "neon" else isa}
    command = ["qemu-aarch64", "-cpu", processor, arm64_program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {f"{kernel}_{isa}" for kernel in KERNELS.split()}
