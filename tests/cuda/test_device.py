"""Memory, faults and users' kernels on a real GPU."""

import numpy as np
import pytest

import mpsx

from .support import run_python

DOUBLE = "__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"


def memory_bytes(device):
    return int(device.details["memory"].split()[0]) << 20


def test_running_out_of_memory_leaves_the_device_working(cuda):
    with pytest.raises(mpsx.OutOfMemoryError, match="no room"):
        mpsx.empty((memory_bytes(cuda) * 2,), "uint8", device=cuda)
    assert not mpsx.zeros((5,), device=cuda).numpy().any()


def test_a_reused_block_is_zeroed_when_asked(cuda):
    for _ in range(3):
        array = mpsx.zeros((1000,), device=cuda)
        assert not array.numpy().any()
        array.write(np.ones(1000, np.float32))
        del array


def test_each_run_of_a_program_has_its_own_fault(cuda):
    data = mpsx.asarray(np.arange(4, dtype=np.float32), device=cuda)
    index = mpsx.asarray(np.array([9], np.int32), device=cuda)
    buffer = cuda.command_buffer()
    out = mpsx.Gather().encode(buffer, data, index)
    program = buffer.compile()
    for run in (program.run, program.profile):
        index.write(np.array([9], np.int32))
        with pytest.raises(IndexError, match="9"):
            run()
        index.write(np.array([2], np.int32))
        run()
        assert out.numpy() == 2


def test_a_long_profile_runs_each_command_once(cuda):
    total, one = (mpsx.asarray(np.float32([value]), device=cuda) for value in (0, 1))
    buffer = cuda.command_buffer()
    for _ in range(600):
        mpsx.nn.Add().encode(buffer, total, one, out=total)
    entries = buffer.compile().profile()
    assert total.numpy() == 600
    assert all(entry.time > 0 and entry.implementation for entry in entries)


@pytest.mark.parametrize("linkage", ["", 'extern "C" '])
def test_a_custom_kernel_may_have_either_linkage(cuda, linkage):
    kernel = mpsx.CustomKernel("twice", cuda=linkage + DOUBLE, threadgroup=32, device=cuda)
    x = np.arange(32, dtype=np.float32)
    np.testing.assert_array_equal(kernel(x).numpy(), 2 * x)


@pytest.mark.parametrize(
    ("name", "source", "error", "words"),
    [
        ("twice", DOUBLE.replace("2 *", "two *"), mpsx.CompileError, "two"),
        ("thrice", DOUBLE, mpsx.CompileError, "thrice"),
        ("twice", DOUBLE.replace("*y", "*y, int n"), mpsx.InvalidTypeError, "more parameters"),
        ("f", "__global__ void f(float *x, int y) {}", mpsx.InvalidTypeError, "4 bytes"),
    ],
)
def test_a_wrong_custom_kernel_is_refused(cuda, name, source, error, words):
    with pytest.raises(error, match=words):
        mpsx.CustomKernel(name, cuda=source, threadgroup=32, device=cuda)(np.ones(32, np.float32))


def test_a_stray_access_loses_the_device_but_not_the_process(cuda):
    printed = run_python("""
import numpy as np, mpsx
stray = "__global__ void stray(const float *x, float *y) { *(volatile float *)8 = 1; }"
x = mpsx.asarray(np.ones(4, np.float32), device="cuda")
kernel = mpsx.CustomKernel("stray", cuda=stray)
for call in (lambda: kernel(x), x.numpy, lambda: mpsx.Identity()(x)):
    try:
        call()
    except mpsx.DeviceLostError:
        print("lost")
print(mpsx.Identity(device="cpu")(np.ones(1, np.float32)).numpy())
""")
    assert printed.split() == ["lost", "lost", "lost", "[1.]"]


def test_the_callers_context_is_left_alone(cuda):
    printed = run_python("""
import ctypes, numpy as np, mpsx
x = mpsx.asarray(np.ones((256, 256), np.float32), device="cuda")
print(mpsx.MatrixMultiplication()(x, x).numpy()[0, 0])
context = ctypes.c_void_p(1)
ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
print(context.value)
""")
    assert printed.split() == ["256.0", "None"]


def test_an_absent_gpu_is_explained_and_the_default_is_the_cpu():
    printed = run_python(
        """
import mpsx, os
os.environ.pop("MPSX_DEVICE", None)
try:
    mpsx.device("cuda")
except mpsx.UnavailableError as error:
    print(error)
print(mpsx.device().kind)
""",
        CUDA_VISIBLE_DEVICES="",
    )
    reason, default = printed.splitlines()
    assert "cuda" in reason.lower()
    assert default != "cuda"
