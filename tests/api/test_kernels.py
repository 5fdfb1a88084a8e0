"""The class tree, the encode forms, parameters and states."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsx
from mpsx import nn

from .released_kernels import AFFINE, EXAMPLES, INDICES, LLAMA3, X, weight

PARENTS = {
    "MultiaryBase": ["MultiaryKernel", "MultiaryGradientKernel"],
    "MultiaryKernel": [
        *("UnaryKernel", "BinaryKernel", "MatrixMultiplication", "AffineInt4Dequantize"),
        *("LUTDequantize", "VectorLUTDequantize", "Linear", "CustomKernel"),
    ],
    "MultiaryGradientKernel": [
        *("UnaryGradientKernel", "BinaryPrimaryGradientKernel", "BinarySecondaryGradientKernel")
    ],
    "MatrixMultiplication": ["QuantizedMatrixMultiplication"],
    "UnaryKernel": ["StridedSlice", "Identity", "Pad"],
    "BinaryKernel": ["Gather"],
    "UnaryGradientKernel": ["StridedSliceGradient"],
    "BinaryPrimaryGradientKernel": ["GatherGradient", "MatrixMultiplicationPrimaryGradient"],
    "BinarySecondaryGradientKernel": ["MatrixMultiplicationSecondaryGradient"],
    "GradientState": ["GatherGradientState"],
    "QuantizationDescriptor": ["AffineQuantizationDescriptor", "LUTQuantizationDescriptor"],
}


@pytest.fixture
def x(device):
    return mpsx.asarray(X, device=device, copy=True)


@pytest.fixture
def indices(device):
    return mpsx.asarray(INDICES, device=device)


def test_the_tree_is_apples():
    for parent, children in PARENTS.items():
        for child in children:
            public = [c.__name__ for c in getattr(mpsx, child).__mro__ if c.__name__ in PARENTS]
            assert next(name for name in public if name != child) == parent


@pytest.mark.parametrize(
    ("unary", "primary", "secondary", "default"),
    [
        ("offsets", "primary_offsets", "secondary_offsets", (0,) * 16),
        ("strides", "primary_strides", "secondary_strides", (1,) * 16),
        ("kernel_sizes", "primary_kernel_sizes", "secondary_kernel_sizes", (1,) * 16),
        ("dilation_rates", "primary_dilation_rates", "secondary_dilation_rates", (1,) * 16),
        ("edge_mode", "primary_edge_mode", "secondary_edge_mode", mpsx.EdgeMode.ZERO),
    ],
)
def test_geometry_is_read_only_at_apples_defaults(unary, primary, secondary, default):
    identity, gather = mpsx.Identity(), mpsx.Gather()
    for kernel, name in [(identity, unary), (gather, primary), (gather, secondary)]:
        value = getattr(kernel, name)
        assert (value, type(value)) == (default, type(default))
        with pytest.raises(AttributeError):
            setattr(kernel, name, default)


def test_a_base_class_has_no_operation(x):
    with pytest.raises(mpsx.MisuseError, match="base class"):
        mpsx.UnaryKernel()(x)


def test_the_encode_forms_agree(device, x, indices):
    gather = mpsx.Gather(axis=1)
    descriptor = gather.destination_descriptor(x, indices)
    assert descriptor == mpsx.NDArrayDescriptor((4, 4), "float32")
    outs = [mpsx.empty(descriptor.shape, device=device) for _ in range(2)]
    state = gather.result_state(x, indices, source_states=[None], out=outs[1])
    with device.command_buffer() as cb:
        assert gather.encode(cb, x, indices, out=outs[0]) is outs[0]
        assert gather.encode(cb, x, indices, out=outs[1], state=state) is outs[1]
        outs.append(gather.encode(cb, x, indices, **{"".join("out"): None}))
        result, other = gather.encode_with_state(cb, x, indices, temporary=True)
    for out in (*outs, result, gather(x, INDICES)):
        assert_array_equal(out.numpy(), X[:, INDICES])
    assert type(state) is mpsx.GatherGradientState
    assert other.temporary and not state.temporary
    assert repr(other) == "<mpsx.GatherGradientState of Gather, temporary>"


def test_encode_runs_no_python_code(device, x):
    matmul, gradient = mpsx.MatrixMultiplication(), mpsx.MatrixMultiplicationPrimaryGradient()
    transposed, calls = x.T, []
    state = matmul.result_state(x, transposed)
    with device.command_buffer() as cb:
        sys.setprofile(lambda frame, event, argument: calls.append(event))
        out = matmul.encode(cb, x, transposed)
        matmul.encode(cb, x, transposed, out=out, state=state)
        gradient.encode(cb, x, transposed, gradient=out, state=state)
        sys.setprofile(None)
    assert "c_call" in calls and "call" not in calls


def test_encode_keeps_no_references(device, x):
    kernel, out, cb = mpsx.Identity(), mpsx.empty(X.shape, device=device), device.command_buffer()
    watched = (kernel, kernel._handle, cb, x, out)
    before = [sys.getrefcount(value) for value in watched]
    for _ in range(10):
        kernel.encode(cb, x, out=out)
        with pytest.raises(mpsx.Error):
            kernel.encode(cb, x, x, out=out)
    assert [sys.getrefcount(value) for value in watched] == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, cb, x: k.encode(), "CommandBuffer"),
        (lambda k, cb, x: k.encode(x, x), "CommandBuffer"),
        (lambda k, cb, x: k.encode(cb), "source"),
        (lambda k, cb, x: k.encode(cb, None), "source 0"),
        (lambda k, cb, x: k.encode(cb, X), "asarray"),
        (lambda k, cb, x: k.encode(cb, *[x] * 17), "limit"),
        (lambda k, cb, x: k.encode(cb, x, out=X), "out"),
        (lambda k, cb, x: k.encode(cb, x, state=1), "state"),
        (lambda k, cb, x: k.encode(cb, x, gradient=x), "keyword 'gradient'"),
        (lambda k, cb, x: k.encode_with_state(None, x), "CommandBuffer"),
        (lambda k, cb, x: k.reshape(cb, x, "flat"), "shape"),
    ],
)
def test_wrong_arguments_leave_the_buffer_usable(device, x, call, message):
    with device.command_buffer() as cb:
        with pytest.raises(mpsx.InvalidTypeError, match=message):
            call(mpsx.Identity(), cb, x)
        result = mpsx.Identity().reshape(cb, x.T, -1)
    assert_array_equal(result.numpy(), X.T.ravel())


def test_objects_never_initialized_are_refused(device, x):
    kernel, cb = mpsx.Identity(), device.command_buffer()

    def blank(cls):
        return cls.__new__(cls)

    for call in (
        lambda: blank(mpsx.Identity).encode(cb, x),
        lambda: kernel.encode(blank(mpsx.CommandBuffer), x),
        lambda: kernel.encode(cb, blank(mpsx.NDArray)),
        lambda: kernel.encode(cb, x, out=blank(mpsx.NDArray)),
        lambda: kernel.encode(cb, x, state=blank(mpsx.GradientState)),
        lambda: mpsx.Identity(device=blank(mpsx.Device)),
    ):
        with pytest.raises(mpsx.MisuseError, match="never initialized"):
            call()


def test_gradients(device, x, indices):
    gather, gradient = mpsx.Gather(), mpsx.GatherGradient()
    with device.command_buffer() as cb:
        taken, state = gather.encode_with_state(cb, x, indices)
        gather.axis = 1  # the state keeps the forward pass's
        total = gradient.encode(cb, x, indices, gradient=taken, state=state)
    gradient(x, indices, gradient=X[INDICES], state=state, out=total, accumulate=True)
    assert_array_equal(total.numpy(), 2 * X * np.bincount(INDICES)[:, None])
    assert gradient.destination_descriptor(x, indices, state=state).shape == X.shape
    cb = device.command_buffer()
    for options, message in [
        ({"state": state}, "gradient must be"),
        ({"gradient": taken}, "state must be"),
        ({"gradient": taken, "state": state, "accumulate": True}, "needs an out"),
    ]:
        with pytest.raises(mpsx.Error, match=message):
            gradient.encode(cb, x, indices, **options)


def test_a_direct_call_shares_or_refuses_a_foreign_out(device):
    kernel, out = mpsx.Identity(device=device), np.zeros((8, 4), np.float16)
    if device.shares_host_memory:
        assert kernel(X.T, out=out) is out
        assert_array_equal(out, X.T.astype(np.float16))
    for unshareable in (X.astype(">f4"), X.tolist()):
        with pytest.raises(mpsx.SharingError):
            kernel(X, out=unshareable)


def test_an_empty_list_serves_as_indices(device):
    assert mpsx.Gather(device=device)(np.ones((5, 2), np.float32), []).shape == (0, 2)


def test_a_kernel_with_a_device_stays_there(device, x):
    kernel = mpsx.Identity(device="cpu")
    assert mpsx.Identity()(x).device is device
    if device.kind != "cpu":
        with pytest.raises(mpsx.InvalidValueError, match="on cpu"):
            kernel.encode(device.command_buffer(), x)
        with pytest.raises(mpsx.InvalidValueError):
            kernel(x)


def test_parameters_are_taken_at_encode(device, x):
    kernel = mpsx.MatrixMultiplication(label="twice")
    with device.command_buffer() as cb:
        first = kernel.encode(cb, x, x.T)
        kernel.alpha = 2
        second = kernel.encode(cb, x, x.T)
        with pytest.raises(mpsx.InvalidValueError, match="twice"):
            kernel.encode(cb, x, x)
    assert_array_equal(second.numpy(), 2 * first.numpy())
    assert repr(kernel) == "MatrixMultiplication(alpha=2.0, beta=1.0, label='twice')"


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("MatrixMultiplication", "alpha", "2"),
        ("MatrixMultiplication", "beta", 10**400),
        ("MatrixMultiplication", "label", "a\0b"),
        ("QuantizedMatrixMultiplication", "precision", "quick"),
        ("QuantizedMatrixMultiplication", "left", mpsx.AffineQuantizationDescriptor("float32")),
        ("AffineInt4Dequantize", "descriptor", mpsx.LUTQuantizationDescriptor("uint8")),
        ("Gather", "axis", 2**32 + 1),
        ("Gather", "axis", 1.0),
        ("StridedSlice", "strides", (0,)),
        ("StridedSlice", "starts", (0,) * 17),
        ("Pad", "padding_size_after", (1, 1, 1)),
        ("Pad", "padding_size_before", (-1, 0, 0)),
        ("Pad", "edge_mode", 5),
        ("Pad", "fill_value", 2**64),
        ("Linear", "bias", [1.0, 2.0]),
        ("Linear", "weight", None),
        ("GELU", "approximate", "sigmoid"),
        ("RMSNorm", "normalized_shape", ()),
        ("RoPE", "scaling", {"rope_type": "yarn", "factor": 2}),
        ("RoPE", "scaling", {"factor": 2}),
        ("RoPE", "scaling", {"rope_type": "linear", "factor": 0}),
        ("RoPE", "scaling", {"rope_type": "llama3", "factor": 8}),
        ("RoPE", "scaling", LLAMA3 | {"rope_theta": 1e6}),
        ("Attention", "scale", float("nan")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_failed_write_changes_nothing(device, name, parameter, value):
    example = EXAMPLES[name](device)
    before, expected = repr(example.kernel), example.run(device)
    with pytest.raises(mpsx.Error):
        setattr(example.kernel, parameter, value)
    assert repr(example.kernel) == before
    assert_array_equal(example.run(device), expected)


def test_threads_write_parameters_while_others_encode(device):
    kernel, one = mpsx.MatrixMultiplication(), mpsx.asarray([[1.0]], device=device)

    def write(name):
        for value in range(1, 2000):
            setattr(kernel, name, value)
            assert getattr(kernel, name) == value

    def encode():
        with device.command_buffer() as cb:
            results = [kernel.encode(cb, one, one) for _ in range(200)]
        alphas = [result.numpy().item() for result in results]
        assert alphas == sorted(alphas) and set(alphas) <= set(range(1, 2000))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(write, name) for name in ("alpha", "beta")]
        jobs += [pool.submit(encode) for _ in range(4)]
    sys.setswitchinterval(interval)
    for job in jobs:
        job.result()


def test_a_kernel_copies_its_descriptors():
    descriptor = mpsx.AffineQuantizationDescriptor("uint8", False, True, block_shape=[1, 5])
    kernel = mpsx.QuantizedMatrixMultiplication(right=descriptor)
    descriptor.has_zero_point = kernel.right.has_zero_point = True
    assert kernel.right == AFFINE != descriptor
    assert (kernel.right.scheme, kernel.left) == (mpsx.QuantizationScheme.AFFINE, None)
    assert repr(mpsx.LUTQuantizationDescriptor("uint4")) == (
        "LUTQuantizationDescriptor(dtype=mpsx.uint4, vector_axis=None, has_scale=False, "
        "block_shape=None)"
    )
    with pytest.raises(mpsx.InvalidTypeError, match="has_min_value"):
        descriptor.has_min_value = "yes"


def test_slices_take_apples_form_and_pythons(x):
    kernel = mpsx.StridedSlice()
    assert kernel.strides == (1,) * 16
    assert_array_equal(kernel(x).numpy(), X)
    kernel.strides = (1, 3, *[1] * 14)
    assert_array_equal(kernel(x).numpy(), X[:, ::3])
    assert_array_equal(mpsx.StridedSlice([-1], [2**70, 2], [-(2**70)])(x).numpy(), X[::-1, 2:])


def test_pad_sizes_and_fills(device):
    image = mpsx.asarray(np.ones((2, 1, 1, 1), np.uint64), device=device)
    kernel = mpsx.Pad(fill_value=2**64 - 1)
    assert kernel(image).shape == image.shape
    kernel.padding_size_after = mpsx.ImageCoordinate(x=1, y=2, channel=3)
    padded = kernel(image).numpy()
    assert (padded.shape, padded.max()) == ((2, 3, 2, 4), 2**64 - 1)
    kernel.fill_values = mpsx.asarray([5, 6, 7, 2**62 + 1], device=device)
    assert kernel(image).numpy()[0, 2, 1].tolist() == [5, 6, 7, 2**62 + 1]


@pytest.mark.parametrize("quantized", [False, True])
def test_linear_reads_live_unless_repacked(device, x, quantized):
    w = weight(device) if quantized else mpsx.asarray(X.T, device=device, copy=True).T
    bias = mpsx.asarray(X[0, :4], device=device, copy=True)
    dense = (w.dequantize() if quantized else w).numpy()
    live, repacked = mpsx.Linear(w, bias), mpsx.Linear(w, bias, repack=True)
    (w.sources[1] if quantized else w).write(0)
    bias.write(1)
    assert (live.weight, live.device) == (w, device)
    assert_array_equal(live(x).numpy(), np.ones((4, 4)))
    assert_allclose(repacked(x).numpy(), X @ dense.T + X[0, :4], atol=1e-4)
    assert (repacked.weight.sources[0] if quantized else repacked.weight).strides == (8, 1)
    repacked.weight = w
    (w.sources[1] if quantized else w).write(1)
    assert_allclose(repacked(x, x[:, 4:]).numpy(), X[:, 4:] + X[0, :4], atol=1e-6)


def test_rope_reads_both_spellings_of_linear_scaling(x):
    plain = nn.RoPE(scaling={"rope_type": "default", "rope_theta": 10000})(x, INDICES).numpy()
    for key in ("type", "rope_type"):
        scaled = nn.RoPE(scaling={key: "linear", "factor": 4})(x, 4 * INDICES)
        assert_allclose(scaled.numpy(), plain, atol=1e-5)
