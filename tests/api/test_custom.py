"""CustomKernel, CustomKernelInfo and IntegerDivisionParams."""

import ctypes
import gc
import pickle
import runpy
import struct
import types
import weakref
from pathlib import Path

import numpy as np
import pytest

import mpsx

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/custom_kernel.py"))
FUNCTION = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))

# Each writes its two scalars, and the 20 16-bit words of its info, as int64.
ECHO = {
    "metal": """
        #include <metal_stdlib>
        struct Info { ushort words[20]; };
        kernel void echo(device long *out [[buffer(0)]], constant long &big [[buffer(1)]],
                         constant short &small [[buffer(2)]], constant Info &info [[buffer(3)]],
                         uint i [[thread_position_in_grid]]) {
            if (i < 22) out[i] = i == 0 ? big : i == 1 ? small : info.words[i - 2];
        }""",
    "cuda": """
        struct __align__(8) Info { unsigned short words[20]; };
        extern "C" __global__ void echo(long long *out, long long big, short small, Info info) {
            unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < 22) out[i] = i == 0 ? big : i == 1 ? small : info.words[i - 2];
        }""",
}


def echo(arguments):
    (ctypes.c_int64 * 22).from_address(arguments[0])[:] = [
        ctypes.c_int64.from_address(arguments[1]).value,
        ctypes.c_int16.from_address(arguments[2]).value,
        *(ctypes.c_uint16 * 20).from_address(arguments[3]),
    ]


def leaky_relu(**options):
    code = {"metal": EXAMPLE["METAL"], "cuda": EXAMPLE["CUDA"], "cpu": EXAMPLE["on_cpu"]}
    return mpsx.CustomKernel("leaky_relu", **{**code, "scalars": (0.5, 2), **options})


def test_the_worked_example(device):
    assert EXAMPLE["run"](device) < 1e-4


def test_in_a_program_over_views(device):
    x = mpsx.asarray([[-2.0, 9], [4, 9]], device=device)
    kernel, cb = leaky_relu(), device.command_buffer()
    kernel.encode(cb, x[:, 0], out=x[::-1, 1])
    kernel.scalars = (0.25, 2)
    later = kernel.encode(cb, x[:, 1])
    cb.compile().run()
    assert x.numpy().tolist() == [[-2, 4], [4, -1]]
    assert later.numpy().tolist() == [4, -0.25]


def test_scalars_and_info_arrive(device):
    division = mpsx.IntegerDivisionParams.find(7)
    kernel = mpsx.CustomKernel(
        "echo",
        **ECHO,
        cpu=FUNCTION(echo),
        scalars=(np.int64(2**62 + 1), np.int16(-5)),
        info=mpsx.CustomKernelInfo((1, 2, 3, 4), (5, 6, 7, 8), 9, 10, 11, 12, 13, 14, division),
        result=mpsx.NDArrayDescriptor(22, "int64"),
        grid=22,
        threadgroup=8,
        device=device,
    )
    expected = [2**62 + 1, -5, *range(1, 15), 7, 37449, 9362, 18]
    assert kernel().numpy()[:20].tolist() == expected


def test_source_that_cannot_run_says_why(device):
    broken = {"metal": "kernel void f() { no_such_name; }", "cuda": "void f() { no_such_name; }"}
    error = mpsx.InvalidValueError if device.kind == "cpu" else mpsx.CompileError
    message = "cpu=" if device.kind == "cpu" else "no_such_name"
    with pytest.raises(error, match=message):
        mpsx.CustomKernel("f", **broken, device=device)
    kernel = mpsx.CustomKernel("f", **broken)
    with pytest.raises(error, match=message):
        kernel(mpsx.zeros(1, device=device))


def test_every_kind_of_cpu_function():
    address = ctypes.cast(EXAMPLE["on_cpu"], ctypes.c_void_p).value
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = signature(("PyCapsule_New", ctypes.pythonapi))(address, None, None)
    for function in (address, capsule, types.SimpleNamespace(address=address)):
        assert leaky_relu(cpu=function, device="cpu")([-2.0, 2]).numpy().tolist() == [-1, 2]


def test_work_keeps_its_function_alive():
    def write_one(arguments):
        ctypes.c_float.from_address(arguments[1]).value = 1

    alive, cb = weakref.ref(write_one), mpsx.device("cpu").command_buffer()
    out = mpsx.CustomKernel("f", cpu=FUNCTION(write_one)).encode(cb, mpsx.zeros(1, device="cpu"))
    program = cb.compile()
    del write_one, cb
    gc.collect()
    program.run()
    assert out.numpy().item() == 1
    del program
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "options",
    [
        *({"cpu": bad} for bad in (0, -1, True, print, FUNCTION())),
        *({"scalars": bad} for bad in (1.0, [2**31], ["1"], [np.float64(1)], [1] * 13)),
        *({"grid": bad} for bad in (0, (1, 1, 1, 1), 2**63)),
        {"cpu": None},
        {"cuda": b"source"},
        {"info": "yes"},
        {"result": (2,)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_arguments(options):
    with pytest.raises(mpsx.Error):
        leaky_relu(device="cpu", **options)


def test_a_function_does_not_pickle():
    with pytest.raises(mpsx.InvalidTypeError, match="another process"):
        pickle.dumps(leaky_relu())
    assert pickle.loads(pickle.dumps(leaky_relu(cpu=None))).cuda == EXAMPLE["CUDA"]


@pytest.mark.parametrize(
    "fields",
    [(1, 1, 0, 0), (2, 32768, 0, 16), (3, 43690, 43690, 17), (65535, 32768, 32768, 31)],
)
def test_division(fields):
    division = mpsx.IntegerDivisionParams.find(fields[0])
    assert bytes(division) == struct.pack("4H", *fields)
    numbers = [*range(0, 65536, 97), 65534, 65535]
    assert [division.divide(n) for n in numbers] == [n // fields[0] for n in numbers]


def test_info_layout_and_ranges():
    info = mpsx.CustomKernelInfo()
    assert bytes(info) == bytes(40)
    info.clip_size, info.subbatch_stride, info.idiv.shift = [1, 2, 3, 65535], 6, 7
    words = struct.unpack("20H", bytes(info))
    assert (words[4:8], words[13], words[17]) == ((1, 2, 3, 65535), 6, 7)
    for name, bad in [
        ("threadgroup_size", 65536),
        ("subbatch_index", -1),
        ("source_image_count", 1.0),
        ("clip_origin", (1, 2, 3)),
        ("clip_size", (0, 0, 0, 65536)),
        ("idiv", 3),
    ]:
        with pytest.raises(mpsx.Error, match=name):
            setattr(info, name, bad)
    assert struct.unpack("20H", bytes(info)) == words
    for call in (info.idiv.divide, mpsx.IntegerDivisionParams.find):
        with pytest.raises(mpsx.InvalidValueError):
            call(65536)
