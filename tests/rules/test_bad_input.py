"""Bad input raises at encode, says what is wrong, and leaves the command buffer usable."""

import numpy as np
import pytest

import mpsx
from mpsx import nn

from .support import assert_holds, counting, identity, matmul, poisoned, raises, upload

AFFINE = mpsx.AffineQuantizationDescriptor(mpsx.uint4)
ZERO_POINT = mpsx.AffineQuantizationDescriptor(mpsx.uint4, has_zero_point=True)
quantized = mpsx.QuantizedMatrixMultiplication(right=AFFINE)
mirror = mpsx.Pad([1], [1], mpsx.EdgeMode.MIRROR)

# A kernel, its sources and then its destination, the error, and what that must mention.
BAD_CALLS = [
    (matmul, "2,3 4,5 2,5", ValueError, "(2, 3)", "(4, 5)"),
    (matmul, "2,3 3,5 2,6", ValueError, "(2, 5)", "(2, 6)"),
    (matmul, "2,3 3,5 1,2,5", ValueError, "(2, 5)", "(1, 2, 5)"),
    (matmul, "2,2,3 3,3,5 2,2,5", ValueError, "(2, 2, 3)", "(3, 3, 5)"),
    (matmul, "2,3 3,5 4 2,5", ValueError, "(4,)"),
    (matmul, "2,3 3,5 3,2,5 2,5", ValueError, "(3, 2, 5)"),
    (matmul, ", 3 3", ValueError, "()"),
    (matmul, "2,3:int32 3,5 2,5", TypeError, "int32"),
    (matmul, "2,4 4,6:uint4 2,6", TypeError, "uint4"),
    (matmul, "2,3 3,5 5:bool 2,5", TypeError, "bool"),
    (matmul, "2,3 3,5 2,5:int8", TypeError, "int8"),
    (matmul, "2,3 2,3", TypeError, "1"),
    (matmul, "2,2 2,2 2,2 2,2 2,2", TypeError, "4"),
    (quantized, "1,64 64,8:uint4 1,8", TypeError, "2"),
    (quantized, "1,64 64,8:uint8 2,8 1,8", TypeError, "uint8", "uint4"),
    (quantized, "1,64 64,8:uint4 3,8 1,8", ValueError, "(3, 8)", "(64, 8)"),
    (quantized, "1,64 64,8:uint4 8 1,8", ValueError, "(8,)"),
    (quantized, "1,64 64,8:uint4 0,8 1,8", ValueError, "(0, 8)"),
    (quantized, "1,64 64,8:uint4 2,8:int16 1,8", TypeError, "int16"),
    (quantized, "1,32 64,8:uint4 2,8 1,8", ValueError, "(1, 32)", "(64, 8)"),
    (mpsx.AffineInt4Dequantize(ZERO_POINT), "2,8:uint4 2,1 2,1 2,8", TypeError, "float32"),
    (mpsx.AffineInt4Dequantize(AFFINE), "2,8:uint4 2,16 2,8", ValueError, "(2, 16)"),
    (mpsx.LUTDequantize(), "2,8:uint4 15 2,8", ValueError, "(15,)"),
    (mpsx.LUTDequantize(), "2,8:uint8 16 2,8", ValueError, "(16,)"),
    (mpsx.LUTDequantize(), "2,8:int32 16 2,8", TypeError, "int32"),
    (mpsx.VectorLUTDequantize(2), "2,8:uint4 16,2 2,16", ValueError, "2"),
    (mpsx.VectorLUTDequantize(1), "2,8:uint4 16,2 2,8", ValueError, "(2, 16)"),
    (identity, "2,3 3,2", ValueError, "(2, 3)", "(3, 2)"),
    (mpsx.Gather(2), "4,5 2:int32 4,2", ValueError, "2"),
    (mpsx.Gather(-3), "4,5 2:int32 2,5", ValueError, "-3"),
    (mpsx.Gather(), "4,5 2 2,5", TypeError, "float32"),
    (mpsx.Gather(), "4,5 2:bool 2,5", TypeError, "bool"),
    (mpsx.Gather(), "4,5 2:int32 3,5", ValueError, "(2, 5)", "(3, 5)"),
    (mpsx.StridedSlice([1, 1, 1]), "4,5 4,5", ValueError, "3"),
    (mpsx.StridedSlice([2]), "5,5 2,5", ValueError, "(3, 5)", "(2, 5)"),
    (mpsx.Pad([1], [1]), "4,5 6,5", ValueError, "1"),
    (mirror, "0 2", ValueError),
    (nn.Add(), "4,5 4 4,5", ValueError, "(4, 5)", "(4,)"),
    (nn.Add(), "4:int32 4:uint64 4", TypeError, "int32", "uint64"),
    (nn.Multiply(), "4:int32 4:int64 4:int32", TypeError, "int32", "int64"),
    (nn.SiLU(), "4:int32 4", TypeError, "int32"),
    (nn.RMSNorm(), "4,5 4 4,5", ValueError, "(4,)"),
    (nn.RMSNorm([6]), "4,5 4,5", ValueError, "(6,)", "(4, 5)"),
    (nn.LayerNorm(), "4,5 5 6 4,5", ValueError, "(6,)"),
    (nn.Softmax(2), "4,5 4,5", ValueError, "2"),
    (nn.ArgMax(), "4,0 4:int64", ValueError),
    (nn.ArgMax(), "4,5 4", TypeError, "float32"),
    (nn.RoPE(), "4,5 4:int32 4,5", ValueError, "5"),
    (nn.RoPE(dims=8), "4,6 4:int32 4,6", ValueError, "8"),
    (nn.RoPE(), "4,6 3:int32 4,6", ValueError, "(3,)"),
    (nn.RoPE(), "4,6 4 4,6", TypeError, "float32"),
    (nn.Scatter(), "2,5 3:int32 4,5", ValueError, "(2, 5)", "(3, 5)"),
    (nn.Scatter(), "2,5 2:int32 4,6", ValueError, "(2, 5)", "(2, 6)"),
    (nn.Attention(), "3,2,8 2,4,8 2,4,8 3,2,8", ValueError, "3", "2"),
    (nn.Attention(), "2,2,8 2,4,6 2,4,8 2,2,8", ValueError, "(2, 4, 6)"),
    (nn.Attention(), "2,2,8 2,4,8 2,5,8 2,2,8", ValueError, "(2, 5, 8)"),
    (nn.Attention(), "1,1,513 1,1,513 1,1,513 1,1,513", ValueError, "512"),
    (nn.Attention(), "2,3,8 2,4,8 2,4,8 3:int32 3,4:uint8 2,3,8", TypeError, "mask", "uint8"),
    (nn.Attention(), "2,3,8 2,4,8 2,4,8 4,3:bool 2,3,8", ValueError, "mask", "(4, 3)", "(2, 3, 4)"),
    (nn.Attention(), "2,3,8 2,4,8 2,4,8 5,2,3,4 2,3,8", ValueError, "mask", "(5, 2, 3, 4)"),
    (nn.Attention(), "2,3,8 2,4,8 2,4,8 3,4:bool 3:int32 2,3,8", TypeError, "positions", "bool"),
    (nn.Attention(), "2,3,8 2,4,8 2,4,8 3,4 3:int32 2,3,8", TypeError, "positions", "float32"),
    (nn.Attention(None, False, window=2), "3,8 4,8 4,8 3,8", ValueError, "window", "positions"),
]


def arrays(device, text):
    """Zeros for each word, which is a shape and perhaps a dtype, as in "2,3:int8"."""
    for word in text.split():
        lengths, _, dtype = word.partition(":")
        shape = [int(length) for length in lengths.split(",") if length]
        yield mpsx.zeros(shape, dtype or "float32", device=device)


@pytest.mark.parametrize("call", BAD_CALLS, ids=lambda call: f"{type(call[0]).__name__} {call[1]}")
def test_a_bad_call_costs_the_buffer_nothing(device, call):
    kernel, text, error, *fragments = call
    *sources, out = arrays(device, text)
    values = counting(3)
    with device.command_buffer() as cb:
        before = identity.encode(cb, upload(device, values))
        with raises(error, type(kernel).__name__, *fragments):
            kernel.encode(cb, *sources, out=out)
        assert_holds(out, 0)
        after = identity.encode(cb, before)
    assert_holds(after, values)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("window", 0),
        ("window", -1),
        *(("softcap", x) for x in (0, -1, np.nan, np.inf, 1e39, 1e-46)),
    ],
)
def test_attention_refuses_a_window_or_softcap_out_of_range(name, value):
    with raises(ValueError, name):
        nn.Attention(**{name: value})


def test_an_error_names_the_label(device):
    label = "layer 3: %s %n {é}"
    with raises(ValueError, label):
        mpsx.MatrixMultiplication(label=label)(*arrays(device, "2,3 4,5"))


def test_linear_refuses_what_does_not_fit_its_weight(device):
    weight, bias, x = arrays(device, "5,8 4 2,7")
    with raises(ValueError, "Linear", "(4,)"):
        mpsx.Linear(weight, bias)
    with raises(ValueError, "Linear", "(2, 7)", "8"):
        mpsx.Linear(weight)(x)


@pytest.mark.parametrize("stranger", [None, 1.0, [1.0], np.ones((1, 1), np.float32)], ids=repr)
def test_encode_takes_only_ndarrays(device, stranger):
    with device.command_buffer() as cb, raises(TypeError, "Identity", "NDArray"):
        identity.encode(cb, stranger)


def test_float64_is_refused_with_the_remedy(device):
    with raises(TypeError, "float64", "dtype="):
        mpsx.Identity(device=device)(np.ones(3))


def test_a_read_only_destination_is_refused(device):
    if not device.shares_host_memory:
        pytest.skip("only borrowed host memory can be made read-only here")
    frozen = mpsx.asarray(np.frombuffer(bytes(16), np.float32), device=device, copy=False)
    source = upload(device, counting(4))
    for out in (frozen, frozen[::-1], frozen.view("int32"), frozen.reshape(2, 2).reshape(4)):
        with raises(ValueError, "read-only"):
            identity(source, out=out)
    with raises(ValueError, "read-only"):
        frozen.write(1)
    assert_holds(frozen, 0)


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (8, 4), (-4, 4)])
def test_a_destination_that_overlaps_itself_is_refused(device, strides):
    if not device.shares_host_memory:
        pytest.skip("only borrowed host memory can have such strides here")
    overlapping = np.lib.stride_tricks.as_strided(np.zeros(32, "f4")[16:], (3, 3), strides)
    with raises(ValueError, "Identity"):
        identity(poisoned(device, (3, 3)), out=overlapping)


def test_nibbles_that_share_a_byte_with_others_are_refused(device):
    codes = mpsx.zeros((4, 8), mpsx.uint4, device=device)
    with raises(ValueError):
        codes[:, 1:]
    for out in (codes[:, :3], codes[:, ::2]):
        with raises(ValueError):
            identity(mpsx.zeros(out.shape, mpsx.uint8, device=device), out=out)


def test_work_never_moves_to_another_device(device):
    if device.kind == "cpu":
        pytest.skip("it takes a second device")
    here, there = upload(device, counting(2, 2)), upload("cpu", counting(2, 2))
    with device.command_buffer() as cb:
        for sources, out in [((here, there), None), ((there, there), None), ((here, here), there)]:
            with raises(ValueError, "cpu", device.kind):
                matmul.encode(cb, *sources, out=out)
        with raises(ValueError, "cpu", device.kind):
            mpsx.Identity(device="cpu").encode(cb, here)
        with raises(ValueError, "cpu", device.kind):
            mpsx.Linear(there).encode(cb, here)
    with raises(ValueError, "cpu", device.kind):
        matmul(here, there)


def test_only_the_device_s_own_kernels_run(device):
    cb = device.command_buffer()
    matmul.encode(cb, *arrays(device, "2,3 3,4"))
    (entry,) = cb.compile().profile()
    on_a_gpu = entry.implementation.startswith(("portable_", "cuda_", "cublas_", "MPS"))
    assert on_a_gpu == (device.kind != "cpu"), entry


@pytest.mark.parametrize("name", ["gpu", "", "cpu:1", "cuda:-1", "cuda:99", "cuda:x", "cpu\0"])
def test_an_unknown_device_is_never_swapped_for_another(name):
    with pytest.raises(mpsx.Error):
        mpsx.device(name)


class TestStates:
    @pytest.fixture
    def forward(self, device):
        sources = list(arrays(device, "4,5 2:int32"))
        with device.command_buffer() as cb:
            result, state = mpsx.Gather().encode_with_state(cb, *sources)
        return sources, result, state

    def test_of_another_kernel(self, device, forward):
        sources, result, state = forward
        with device.command_buffer() as cb:
            with raises((ValueError, TypeError), "Gather"):
                mpsx.StridedSliceGradient().encode(cb, sources[0], gradient=result, state=state)
            with raises((ValueError, TypeError), "Gather"):
                identity.encode(cb, result, out=poisoned(device, (2, 5)), state=state)

    @pytest.mark.parametrize("text", ["6,5 2:int32 2,5", "4,5 3:int32 3,5", "4,5 2:int32 2,6"])
    def test_of_other_shapes(self, device, forward, text):
        *sources, gradient = arrays(device, text)
        with device.command_buffer() as cb, raises(ValueError, "GatherGradient"):
            mpsx.GatherGradient().encode(cb, *sources, gradient=gradient, state=forward[2])

    def test_temporary_on_another_buffer(self, device, forward):
        sources = forward[0]
        with device.command_buffer() as cb:
            result, state = mpsx.Gather().encode_with_state(cb, *sources, temporary=True)
        # The next buffer is likely to get the same address.
        del cb
        with device.command_buffer() as cb, raises(RuntimeError, "temporary"):
            mpsx.GatherGradient().encode(cb, *sources, gradient=result, state=state)
