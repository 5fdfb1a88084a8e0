"""Every kernel compiles, and the disk cache is harmless. None of this needs a GPU."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from .nvrtc import ERROR_UNAVAILABLE, OK, compile_kernel, kernel_names
from .support import MOCKS, build_mock, run_python

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS builds have no CUDA")

COMPILE_ONE = "from tests.cuda.nvrtc import compile_kernel; assert compile_kernel(0, 90) is None"


def assert_all_compile(indices, architecture):
    assert compile_kernel(0, architecture) is None
    with ThreadPoolExecutor(4) as pool:
        logs = pool.map(lambda index: compile_kernel(index, architecture), indices)
    assert [log for log in logs if log] == []


# The portable attention is slow to compile. Between them, these take each of its branches.
SOME_ATTENTION = ("portable_attention_mma_f32_32", "portable_usual_attention_mma_f16_256")


@pytest.mark.slow
def test_the_kernels_compile_for_hopper():
    wanted = [
        index
        for index, name in enumerate(kernel_names(90))
        if "attention_mma" not in name or name in SOME_ATTENTION
    ]
    assert set(SOME_ATTENTION) < set(kernel_names(90))
    assert_all_compile(wanted, 90)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_every_kernel_compiles(architecture):
    assert_all_compile(range(len(kernel_names(architecture))), architecture)


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_only_gpus_with_tensor_cores_get_their_kernels(architecture):
    names = kernel_names(architecture)
    assert {name.split("_")[0] for name in names} == {"cuda", "portable"}
    assert any("mma" in name for name in names) == (architecture >= 80)
    assert any("wgmma" in name for name in names) == (architecture == 90)


@pytest.mark.parametrize("architecture", [75, 80])
def test_the_guards_for_older_gpus_compile(architecture):
    names = kernel_names(architecture)
    first_of_each_family = {name[:11]: index for index, name in reversed(list(enumerate(names)))}
    assert_all_compile(sorted(first_of_each_family.values())[:6], architecture)


EXPRESSIONS = """
import mpsx

def new(dtype, *shape):
    return mpsx.empty(shape or (256, 256), dtype, device="cuda")

x, half, whole = new("float32"), new("bfloat16"), new("int64")
mpsx.compile(lambda a, b: mpsx.tanh(a * 2) / (b + 1))(x[0], half[0])  # too small to specialize
x + half.T  # in tiles
new("uint8", 99999) // 3  # an element at a time
mpsx.where(whole < 0, x[0], 1.0), mpsx.astype(whole, "float16")
mpsx.sum(half, axis=0), mpsx.max(whole), mpsx.any(x, axis=1), mpsx.argmin(new("int8", 1 << 20))
images = new("float16", 32, 56, 56, 32)
mpsx.nn.Conv2d(new("float16", 32, 1, 3, 3), groups=32)(mpsx.moveaxis(images, 3, 1))
mpsx.nn.Conv2d(new("float16", 32, 4, 3, 3), groups=8)(mpsx.moveaxis(images, 3, 1))
mpsx.nn.Conv2d(new("float16", 56, 1, 3, 3), groups=56)(images)
"""


@pytest.mark.parametrize("architecture", [90, pytest.param(75, marks=pytest.mark.slow)])
def test_generated_kernels_compile(architecture, tmp_path):
    """A mock of the driver lets the planner hand its kernels to NVIDIA's own NVRTC."""
    assert compile_kernel(0, architecture) is None
    build_mock(tmp_path / "libcuda.so.1", "MPSX_CUDA_DRIVER_FUNCTIONS", MOCKS / "driver.c")
    run_python(
        EXPRESSIONS,
        LD_LIBRARY_PATH=str(tmp_path),
        MOCK_GPUS=str(architecture),
        MPSX_CACHE_DIR=str(tmp_path),
    )
    compiled = [path.name.split("-")[0] for path in (tmp_path / "cuda").iterdir()]
    assert compiled.count("portable_generated_elementwise") >= 6
    assert compiled.count("portable_generated_reduce") >= 3
    assert compiled.count("portable_generated_convolution") == 3


def test_a_failure_carries_the_log():
    assert "--gpu-architecture" in compile_kernel(0, 11)


def test_a_missing_nvrtc_names_the_extra_and_is_looked_for_again():
    assert compile_kernel(0, 90) is None
    # The library learns where the wheels are only when a device is first asked for.
    printed = run_python(
        f"from tests.cuda.nvrtc import call; print(*call(0, 90, True)); {COMPILE_ONE}",
        LD_LIBRARY_PATH="",
    )
    if printed.startswith(f"{OK} "):
        pytest.skip("the system has an NVRTC of its own")
    assert printed.startswith(f"{ERROR_UNAVAILABLE} CUDA needs NVRTC")
    assert "mpsx[cuda]" in printed


@pytest.fixture
def cached(tmp_path):
    """The one file of a fresh cache."""
    assert compile_kernel(0, 90) is None
    run_python(COMPILE_ONE, MPSX_CACHE_DIR=str(tmp_path / "not" / "yet"))
    (path,) = (tmp_path / "not" / "yet" / "cuda").iterdir()
    return path


def test_the_cache_is_used_when_sound_and_replaced_when_not(cached):
    def compile_again():
        run_python(COMPILE_ONE, MPSX_CACHE_DIR=str(cached.parent.parent))

    sound, inode = cached.read_bytes(), cached.stat().st_ino
    compile_again()
    assert cached.stat().st_ino == inode

    flipped = sound[:-40] + bytes([sound[-40] ^ 1]) + sound[-39:]
    for corrupt in (sound[:100], flipped, b"\xff" * 64):
        cached.write_bytes(corrupt)
        compile_again()
        assert cached.read_bytes() == sound
    assert list(cached.parent.iterdir()) == [cached]


def test_a_cache_that_cannot_be_written_is_harmless(cached):
    sound = cached.read_bytes()
    run_python(COMPILE_ONE, MPSX_CACHE_DIR=str(cached))  # a file, which stops even root
    assert cached.read_bytes() == sound
