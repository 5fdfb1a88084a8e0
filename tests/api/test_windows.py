"""Convolution, pooling and the norms of images give what torch gives, and refuse bad input."""

import numpy as np
import pytest
from hypothesis import assume, given, strategies as st

import mpsx
from mpsx import nn
from mpsx._conformance.operand import FLOATS, SOURCE_VIEWS, WHOLE, Layout, Placed, sample
from mpsx._conformance.problem import ROUNDOFF

LAYOUTS = (WHOLE, Layout(channels_last=True), *SOURCE_VIEWS)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def draw_floats(data, torch, device, shape, dtype):
    """An array with any layout, and its values as a float64 tensor."""
    layout = data.draw(st.sampled_from(LAYOUTS))
    operand = sample(np.random.default_rng(data.draw(st.integers(0, 9))), shape, dtype, layout)
    return Placed(operand, device).array, torch.tensor(operand.exact)


def draw_lengths(data, rank, least, most):
    return tuple(data.draw(st.integers(least, most)) for _ in range(rank))


def assert_close(got, expected, dtype):
    assert (got.shape, got.dtype.name) == (tuple(expected.shape), dtype)
    np.testing.assert_allclose(got.numpy().astype(float), expected, ROUNDOFF[dtype] + 1e-6, 3e-5)


def torch_or_reject(function, *sources, **settings):
    try:
        return function(*sources, **settings)
    except RuntimeError:
        assume(False)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("rank", [1, 2])
def test_convolution(device, torch, search, rank, is_transposed):
    @search
    @given(st.data(), st.sampled_from(FLOATS))
    def check(data, dtype):
        groups, inputs, outputs = (data.draw(st.sampled_from((1, 1, 2, 4, 9))) for _ in range(3))
        batch = data.draw(st.sampled_from([(), (1,), (3,)]))
        shape = (*batch, groups * inputs, *draw_lengths(data, rank, 1, 12 if rank == 2 else 70))
        pair = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
        size = draw_lengths(data, rank, 1, 4)
        settings = {
            "stride": draw_lengths(data, rank, 1, 3),
            "dilation": draw_lengths(data, rank, 1, 3),
            "padding": draw_lengths(data, rank, 0, 3),
            "groups": groups,
        }
        if is_transposed:
            extra = (data.draw(st.integers(0, stride - 1)) for stride in settings["stride"])
            settings["output_padding"] = tuple(extra)
        elif name := data.draw(st.sampled_from([None, None, "same", "valid"])):
            settings |= {"padding": name, "stride": 1}
        shapes = (shape, pair + size, (groups * outputs,))
        drawn = [draw_floats(data, torch, device, each, dtype) for each in shapes]
        (x, weight, bias), tensors = zip(*drawn, strict=True)
        function = getattr(torch, f"conv{'_transpose' * is_transposed}{rank}d")
        expected = torch_or_reject(function, *tensors, **settings)
        kernel = getattr(nn, f"Conv{'Transpose' * is_transposed}{rank}d")
        assert_close(kernel(weight, bias, **settings)(x), expected, dtype)

    check()


@pytest.mark.parametrize("kind", ["Max", "Avg"])
@pytest.mark.parametrize("rank", [1, 2])
def test_pooling(device, torch, search, rank, kind):
    @search
    @given(st.data(), st.sampled_from(FLOATS))
    def check(data, dtype):
        shape = draw_lengths(data, data.draw(st.integers(1, 2)), 1, 12)
        x, tensor = draw_floats(data, torch, device, shape + draw_lengths(data, rank, 1, 20), dtype)
        size = draw_lengths(data, rank, 1, 6)
        settings = {
            "stride": draw_lengths(data, rank, 1, 4),
            "padding": tuple(data.draw(st.integers(0, length // 2)) for length in size),
            "ceil_mode": data.draw(st.booleans()),
        }
        if kind == "Max":
            settings["dilation"] = draw_lengths(data, rank, 1, 3)
        else:
            settings["count_include_pad"] = data.draw(st.booleans())
        name = f"{kind}Pool{rank}d"
        expected = torch_or_reject(getattr(torch.nn, name)(size, **settings), tensor)
        assert_close(getattr(nn, name)(size, **settings)(x), expected, dtype)

    check()


def test_group_norm_and_log_softmax(device, torch, search):
    @search
    @given(st.data(), st.sampled_from(FLOATS), st.integers(1, 4), st.integers(2, 5))
    def check(data, dtype, groups, members):
        shape = (2, groups * members, *draw_lengths(data, data.draw(st.integers(1, 3)), 2, 9))
        shapes = (shape, shape[1:2], shape[1:2])
        drawn = [draw_floats(data, torch, device, each, dtype) for each in shapes]
        arrays, (x, weight, bias) = zip(*drawn, strict=True)
        expected = torch.nn.functional.group_norm(x, groups, weight, bias)
        assert_close(nn.GroupNorm(groups, shape[1])(*arrays), expected, dtype)
        dim = data.draw(st.integers(-len(shape), len(shape) - 1))
        assert_close(nn.LogSoftmax(dim)(arrays[0]), x.log_softmax(dim), dtype)

    check()


def test_weights_are_read_when_the_work_runs(device):
    weight, bias = mpsx.zeros((1, 1, 2), device=device), mpsx.zeros((1,), device=device)
    buffer = device.command_buffer()
    out = nn.Conv1d(weight, bias).encode(buffer, mpsx.asarray([[1.0, 2.0, 4.0]], device=device))
    program = buffer.compile()
    weight.write([[[1.0, 10.0]]])
    bias.write([0.5])
    program.run()
    assert out.numpy().tolist() == [[21.5, 42.5]]


def test_a_window_may_be_far_larger_than_its_image(device):
    x = mpsx.asarray(np.arange(6, dtype=np.float32).reshape(1, 2, 3), device=device)
    huge = {"kernel_size": 2**31 - 1, "stride": 1, "padding": 2**30 - 1}
    assert nn.MaxPool2d(**huge)(x).numpy().tolist() == [[[5.0] * 3] * 2]
    assert nn.AvgPool2d(**huge, count_include_pad=False)(x).numpy().tolist() == [[[2.5] * 3] * 2]


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


W, X = ones(4, 2, 3, 3), ones(1, 2, 5, 5)
REFUSALS = [
    (
        lambda: nn.Conv2d(W)(ones(1, 3, 5, 5)),
        r"Conv2d: .*\(1, 3, 5, 5\).*\(4, 2, 3, 3\).*2 channels",
    ),
    (lambda: nn.Conv2d(W)(ones(5, 5)), r"Conv2d: .*\(5, 5\).*\(N, C, H, W\)"),
    (lambda: nn.Conv2d(W)(ones(1, 2, 5, 5, dtype=np.int32)), "Conv2d: x must be .*not int32"),
    (lambda: nn.Conv2d(W)(ones(1, 2, 2, 5)), "Conv2d: a window spans 3, .*only 2"),
    (lambda: nn.Conv2d(W)(X, ones(2, 3)), r"Conv2d: the residual has shape \(2, 3\)"),
    (lambda: nn.Conv1d(W), r"Conv1d: the weight has shape \(4, 2, 3, 3\).*rank of 3"),
    (lambda: nn.Conv1d(W, padding="same"), "Conv1d: the weight has shape"),
    (lambda: nn.Conv2d(ones(4, 2, 0, 3)), r"Conv2d: the kernel size .*\(0, 3\)"),
    (lambda: nn.Conv2d(W, ones(3)), r"Conv2d: the bias has shape \(3,\).*\(4,\)"),
    (lambda: nn.Conv2d(W, groups=3), "Conv2d: .* 3 groups"),
    (lambda: nn.Conv2d(W, groups=0), "Conv2d: .* 0 groups"),
    (lambda: nn.Conv2d(W, stride=0), r"Conv2d: stride .*\(0, 0\)"),
    (lambda: nn.Conv2d(W, stride=(1, 2, 3)), r"Conv2d: stride \(1, 2, 3\)"),
    (lambda: nn.Conv2d(W, stride=1.5), "Conv2d.stride .*float"),
    (lambda: nn.Conv2d(W, dilation=2**31), "Conv2d: dilation .*2147483648"),
    (lambda: nn.Conv2d(W, padding=(1, -1)), r"Conv2d: padding .*\(1, -1\)"),
    (lambda: nn.Conv2d(W, padding=((1, 2, 3), 1)), r"Conv2d.padding .*\(1, 2, 3\)"),
    (lambda: nn.Conv2d(W, padding="full"), "Conv2d.padding .*'same', 'valid', not 'full'"),
    (lambda: nn.Conv2d(W, padding="same", stride=2), 'Conv2d: padding="same" .*not 2'),
    (lambda: nn.Conv2d(W, padding=2**31 - 1)(X), "Conv2d: .*limit"),
    (lambda: nn.ConvTranspose2d(W)(X), "ConvTranspose2d: .*needs 4 channels"),
    (lambda: nn.ConvTranspose2d(W, padding=9)(ones(4, 2, 2)), "ConvTranspose2d: .*length of -14"),
    (lambda: nn.ConvTranspose2d(W, output_padding=-1), "ConvTranspose2d: output_padding .*-1"),
    (lambda: nn.MaxPool2d(0), r"MaxPool2d: the kernel size .*\(0, 0\)"),
    (lambda: nn.MaxPool2d(2, padding=2), r"MaxPool2d: padding of \(2, 2\)"),
    (lambda: nn.AvgPool2d(6)(X), "AvgPool2d: a window spans 6, .*only 5"),
    (lambda: nn.AvgPool1d(3, padding=2)(ones(2, 0)), r"AvgPool1d: .*\(2, 0\) are empty"),
    (lambda: nn.GroupNorm(4, 6), "GroupNorm: 6 channels .* 4 groups"),
    (lambda: nn.GroupNorm(3)(X), "GroupNorm: 2 channels .* 3 groups"),
    (lambda: nn.GroupNorm(2, 4)(X), "GroupNorm: .*must have 4 channels"),
    (lambda: nn.GroupNorm(2)(X, ones(5)), r"GroupNorm: the weight has shape \(5,\)"),
    (lambda: nn.GroupNorm(2, eps=-1), "GroupNorm: eps .*-1"),
    (lambda: nn.LogSoftmax(4)(X), "LogSoftmax: axis 4"),
]


@pytest.mark.parametrize(("call", "words"), REFUSALS)
def test_bad_input_is_refused_by_name(call, words):
    with pytest.raises(mpsx.Error, match=words):
        call()
