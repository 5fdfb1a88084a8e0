"""Other GPUs and installations than this machine's, through mocks of NVIDIA's libraries."""

import shutil
import sys
import textwrap

import pytest

from .support import MOCKS, build_mock, run_python

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS builds have no CUDA")

# Where each wheel puts NVRTC, and the architectures that it lists.
NVRTC_WHEELS = {
    "12.4": ("nvidia/cuda_nvrtc/lib", "50,61,70,75,80,90"),
    "12.9": ("nvidia/cuda_nvrtc/lib", "50,61,70,75,80,90,100,120"),
    "13.0": ("nvidia/cu13/lib", "75,80,90,100,120"),
}

PRELUDE = """
import contextlib, ctypes, sys, types
import mpsx

real_path, sys.path[:] = sys.path[:], {wheels}
mpsx.device("cpu")  # which looks for the wheels, once
sys.path[:] = real_path
driver = ctypes.CDLL("libcuda.so.1")

def variable(name, kind=ctypes.c_int):
    return kind.in_dll(driver, "mock_" + name)

def why_not(name):
    try:
        mpsx.device(name)
    except mpsx.UnavailableError as error:
        return str(error)
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The driver, in `system`, and a site-packages for each wheel. None has a RUNPATH."""
    root = tmp_path_factory.mktemp("nvidia")
    build_mock(root / "system/libcuda.so.1", "MPSX_CUDA_DRIVER_FUNCTIONS", MOCKS / "driver.c")
    for name in ("nvrtc.so.12", "nvrtc.so.13", "cublas.so.12", "cublas.so.13"):
        (root / f"system/lib{name}").touch()  # ends the search before this machine's own
    for version, (directory, architectures) in NVRTC_WHEELS.items():
        major, minor = version.split(".")
        folder = root / version / directory
        defines = [f"-DMAJOR={major}", f"-DMINOR={minor}", f"-DARCHITECTURES={architectures}"]
        build_mock(
            folder / f"libnvrtc.so.{major}", "MPSX_NVRTC_FUNCTIONS", MOCKS / "nvrtc.c", *defines
        )
        build_mock(
            folder / f"libnvrtc-builtins.so.{version}", "MPSX_CUBLAS_FUNCTIONS"
        )  # any will do
    build_mock(root / "cublas-13/nvidia/cu13/lib/libcublas.so.13", "MPSX_CUBLAS_FUNCTIONS")
    build_mock(root / "cublas-12/nvidia/cublas/lib/libcublas.so.12", "MPSX_CUBLAS_FUNCTIONS")
    return root


@pytest.fixture
def run(libraries, tmp_path):
    """Runs code on a machine with those GPUs and wheels, and gives what it printed."""

    def run(gpus, wheels, code):
        prelude = PRELUDE.format(wheels=[str(libraries / wheel) for wheel in wheels])
        return run_python(
            prelude + textwrap.dedent(code),
            LD_LIBRARY_PATH=str(libraries / "system"),
            MOCK_GPUS=gpus,
            MPSX_CACHE_DIR=str(tmp_path / "cache"),
            MPSX_DEVICE="",
        ).strip()

    return run


@pytest.mark.parametrize(
    ("gpus", "wheels", "chosen"),
    [
        ("90", ["12.4", "13.0"], "13.0"),
        ("70", ["13.0", "12.4"], "12.4"),
        ("120", ["12.4", "12.9"], "12.9"),
        ("120 70", ["13.0", "12.4", "12.9"], "12.9"),
    ],
)
def test_the_nvrtc_that_knows_the_gpus_is_chosen_and_finds_its_builtins(run, gpus, wheels, chosen):
    code = """
        gpus = [device for device in mpsx.devices() if device.kind == "cuda"]
        for gpu in gpus:
            mpsx.CustomKernel("f", cuda="__global__ void f() {}", device=gpu)
            print(gpu.details["nvrtc"])
    """
    assert run(gpus, wheels, code).split() == [chosen] * len(gpus.split())


@pytest.mark.parametrize(
    ("gpu", "wheels", "cause", "cure"),
    [
        ("70", ["13.0"], "NVRTC 13.0 cannot compile", "nvidia-cuda-nvrtc-cu12"),
        ("70", [], "needs NVRTC", "nvidia-cuda-nvrtc-cu12"),
        ("120", ["12.4"], "NVRTC 12.4 cannot compile", "mpsx[cuda]"),
        ("61", ["12.4"], "compute capability 6.1", "Volta"),
    ],
)
def test_a_gpu_that_cannot_be_served_is_unavailable(run, gpu, wheels, cause, cure):
    code = 'print(why_not("cuda"), mpsx.device().kind, sep="\\n")'
    reason, default = run(gpu, wheels, code).splitlines()
    assert cause in reason and cure in reason
    assert default != "cuda"


@pytest.mark.parametrize("first", ["61", "70"])
def test_such_a_gpu_does_not_hide_the_next(run, first):
    code = """
        assert "cuda:0" in why_not("cuda")
        print(*[device for device in mpsx.devices() if device.kind == "cuda"])
    """
    assert run(f"{first} 90", ["13.0"], code) == "cuda:1"


@pytest.mark.parametrize(("gpu", "major"), [("70", "12"), ("90", "13")])
def test_cublas_is_of_a_version_that_has_the_gpu(run, gpu, major):
    code = """
        x = mpsx.empty((256, 256), device="cuda")
        mpsx.MatrixMultiplication()(x, x)
        print(*{line.split(".")[-1] for line in open("/proc/self/maps") if "libcublas" in line})
    """
    assert run(gpu, ["12.4", "cublas-13", "cublas-12"], code) == major


@pytest.mark.parametrize(
    ("version", "headers"), [("12.4", "cuda_runtime/include"), ("13.0", "cu13/include")]
)
def test_a_custom_kernel_finds_the_wheels_headers(run, libraries, tmp_path, version, headers):
    site = shutil.copytree(libraries / version, tmp_path / "site")
    (site / "nvidia" / headers).mkdir(parents=True)
    (site / "nvidia" / headers / "cuda_fp16.h").touch()
    code = """
        for header in ("cuda_fp16.h", "absent.h"):
            with contextlib.suppress(mpsx.CompileError):
                mpsx.CustomKernel("f", cuda=f"#include <{header}>", device="cuda")
                print(header)
    """
    assert run("90", [site], code) == "cuda_fp16.h"


def test_the_cuda_interface_is_imported_on_the_gpu_that_holds_the_memory(run):
    code = """
        array = mpsx.asarray([1, 2], device="cuda:1")
        producer = types.SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
        shared, moved = mpsx.asarray(producer, copy=False), mpsx.asarray(producer, device="cuda:0")
        shared.write([3, 4])
        print(shared.device, array.tolist(), moved.device, moved.tolist())
        try:
            mpsx.asarray(producer, device="cuda:0", copy=False)
        except mpsx.SharingError as error:
            print(error)
    """
    assert run("90 90", ["13.0"], code).splitlines() == [
        "cuda:1 [3, 4] cuda:0 [1, 2]",
        "cuda:0 cannot share memory that is on cuda:1",
    ]


def test_the_per_thread_stream_is_awaited_through_the_legacy_one(run):
    code = """
        array = mpsx.asarray([1, 2], device="cuda")
        interface = array.__cuda_array_interface__ | {"stream": 2}
        variable("busy_looks").value = 3
        mpsx.asarray(types.SimpleNamespace(__cuda_array_interface__=interface))
        print(variable("last_recorded_stream", ctypes.c_size_t).value, variable("busy_looks").value)
    """
    assert run("90", ["13.0"], code) == "1 0"


def test_a_torch_tensor_is_exported_with_its_gpu_current(run):
    code = """
        current = [0]

        class Tensor:
            is_cuda, device, array = True, 1, mpsx.asarray([1, 2], device="cuda:1")
            __dlpack_device__ = array.__dlpack_device__

            def __dlpack__(self, **options):
                if current[-1] != self.device:
                    raise BufferError("not on the current device")
                return self.array.__dlpack__(**options)

        @contextlib.contextmanager
        def device(index):
            yield current.append(index)
            current.pop()

        cuda = types.SimpleNamespace(device=device)
        sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor, cuda=cuda)
        print(mpsx.from_dlpack(Tensor()).device, mpsx.asarray(Tensor()).tolist(), current)
    """
    assert run("90 90", ["13.0"], code) == "cuda:1 [1, 2] [0]"


def test_exports_order_or_wait_as_their_stream_needs(run):
    code = """
        variable("capturing_stream", ctypes.c_size_t).value = 4096
        for stream in (-1, 8192, 4096):
            x, cb = mpsx.empty(4, device="cuda"), mpsx.device("cuda").command_buffer()
            y = mpsx.Identity().encode(cb, x)
            cb.commit()
            looks, waits, frees = map(variable, ("busy_looks", "stream_waits", "frees"))
            looks.value, waits.value, frees.value = 1000, 0, 0
            y.__dlpack__(stream=stream)
            host_waited = looks.value == 0
            cb.wait()
            del cb, y
            print(waits.value, host_waited, frees.value)
    """
    # The block goes back to the driver each time, and not to the cache.
    assert run("90", ["13.0"], code).splitlines() == ["0 False 1", "1 False 1", "0 True 1"]
