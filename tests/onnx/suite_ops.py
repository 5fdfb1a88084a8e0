"""Ops beside onnxruntime, with the options, sizes and opsets that the node tests leave out."""

from itertools import product

import numpy as np
import onnx
import pytest

from mpsx.onnx import load

from .support import assert_close, floats

F = np.float32
RANDOM = np.random.default_rng(0)


@pytest.fixture
def agree(device, onnxruntime):
    def run(kind, *inputs, opset=19, outputs=1, stored=(), tolerance=2e-5, **attributes):
        """The inputs at the places in `stored` are weights."""
        helper, (domain, _, op_type) = onnx.helper, kind.rpartition(".")
        names = ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
        fed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        weights = [
            onnx.numpy_helper.from_array(fed.pop(names[i]), names[i]) for i in stored if names[i]
        ]
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ]
        results = [f"y{place}" for place in range(outputs)]
        node = helper.make_node(op_type, names, results, domain=domain, **attributes)
        made = map(helper.make_empty_tensor_value_info, results)
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], "g", described, list(made), weights)
        proto = helper.make_model(graph, opset_imports=imports, ir_version=10)
        try:
            assert_close(load(proto, device=device)(**fed), onnxruntime(proto, fed), tolerance)
        except Exception as error:
            error.add_note(f"{kind} {attributes} on {[np.shape(x) for x in inputs]}")
            raise

    return run


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions(agree, rank):
    x, bias = floats(2, 4, *[9, 8, 7][:rank]), floats(6)
    sizes, pads = [3, 2, 3][:rank], [1, 0, 2][:rank] + [2, 1, 0][:rank]
    for group, stride, dilation in product([1, 2], [1, 2], [1, 2]):
        options = {"group": group, "strides": [stride] * rank, "dilations": [dilation] * rank}
        weight, transposed = floats(6, 4 // group, *sizes), floats(4, 6 // group, *sizes)
        agree("Conv", x, weight, bias, stored=[1, 2], pads=pads, **options)
        extra = {"pads": pads, "output_padding": [stride - 1] * rank}
        agree("ConvTranspose", x, transposed, bias, stored=[1, 2], **extra, **options)
        for auto_pad in ["SAME_UPPER", "SAME_LOWER", "VALID"] if dilation == 1 else []:
            agree("Conv", x, weight, auto_pad=auto_pad, **options)
            agree("ConvTranspose", x, transposed, auto_pad=auto_pad, **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling(agree, rank):
    x = floats(2, 3, *[9, 8, 7][:rank])
    for stride, ceil_mode, (before, after) in product([1, 2, 3], [0, 1], [(0, 0), (1, 1), (0, 1)]):
        options = {"kernel_shape": [3, 2, 3][:rank], "strides": [stride] * rank}
        options |= {"ceil_mode": ceil_mode, "pads": [before] * rank + [after] * rank}
        agree("MaxPool", x, **options)
        agree("MaxPool", x, outputs=2, dilations=[2] * rank, storage_order=ceil_mode, **options)
        for counts_padding in (0, 1):
            agree("AveragePool", x, count_include_pad=counts_padding, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(agree, mode):
    x = floats(2, 3, 10, 7)
    transforms = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    roundings = ["floor", "round_prefer_floor"] if mode == "nearest" else ["floor"]
    for transform, rounding in product(transforms, roundings):
        options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
        for scales in ([2, 3], [0.6, 1.7], [0.7, 0.5]):
            agree("Resize", x, None, F([1, 1, *scales]), mode=mode, **options)
        for sizes in ([13, 21], [1, 4], [6, 7]):
            agree("Resize", x, None, None, [2, 3, *sizes], mode=mode, **options)
    if mode != "nearest":
        agree("Resize", x, None, None, [2, 3, 4, 3], mode=mode, antialias=1)
    if mode != "cubic":
        agree("Resize", x, F([1, 1, 0.6, 2.5]), opset=10, mode=mode)
        agree("Upsample", x, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])


def test_grid_sample(agree):
    x, grid = floats(2, 3, 6, 5), floats(2, 4, 7, 2)
    modes = ["nearest", "linear"]
    for mode, padding, corners in product(modes, ["zeros", "border", "reflection"], [0, 1]):
        options = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        agree("GridSample", x, grid, opset=20, **options)


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent(agree, kind, gates):
    for direction, lengths in product(["reverse", "bidirectional"], [None, np.int32([5, 2, 4])]):
        count, size = 1 + (direction == "bidirectional"), 8
        weights = [floats(count, gates * size, width) / 3 for width in (6, size)]
        inputs = [floats(5, 3, 6), *weights, floats(count, 2 * gates * size), lengths]
        inputs += [floats(count, 3, size)]
        variants = [{}, {"clip": 0.5}]
        if kind == "LSTM":
            inputs += [floats(count, 3, size, seed=1), floats(count, 3 * size)]
            variants += [{"input_forget": 1}]
        if kind == "GRU":
            variants += [{"linear_before_reset": 1}]
            functions = {"activations": ["HardSigmoid", "LeakyRelu"] * count}
            variants += [functions | {"activation_alpha": [0.3, 0.1] * count}]
            variants[-1]["activation_beta"] = [0.4] * count
        for options in variants:
            options |= {"direction": direction, "hidden_size": size, "stored": [1, 2, 3]}
            agree(kind, *inputs, outputs=2 + (kind == "LSTM"), tolerance=1e-4, **options)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 4, 5), (2, 3, 5, 6)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iji,kj->ik", [(3, 4, 3), (5, 4)]),
        ("i,j", [(3,), (4,)]),
        ("bA,c->", [(3, 2), (4,)]),
        (",i->i", [(), (4,)]),
    ],
)
def test_einsum(agree, equation, shapes):
    agree("Einsum", *(floats(*shape) for shape in shapes), equation=equation)


def test_scatters_with_repeats(agree):
    x, updates = floats(5, 6), floats(5, 40)
    for reduction in ("add", "mul", "max", "min"):
        indices = RANDOM.integers(-6, 6, (5, 40))
        agree("ScatterElements", x, indices, updates, axis=1, reduction=reduction)
        rows, whole = RANDOM.integers(0, 5, (3, 7, 1)), np.int32(floats(3, 7, 6) * 3)
        agree("ScatterND", np.int32(x * 3), rows, whole, reduction=reduction)


def test_integer_products_are_exact(agree):
    a, b = np.full((3, 3000), 255, np.uint8), codes(np.uint8, 3000, 5) | 192
    agree("MatMulInteger", a, b, np.uint8(0), codes(np.uint8, 5) & 7)
    x, weight = codes(np.uint8, 1, 400, 5, 5) | 192, codes(np.uint8, 4, 200, 3, 3) | 192
    agree("ConvInteger", x, weight, np.uint8(3), np.uint8(1), group=2, pads=[1, 0, 1, 1])


@pytest.mark.parametrize(("bits", "zeros"), [*product([4, 8], ["none", "packed"]), (4, "floats")])
def test_matmul_n_bits(agree, bits, zeros):
    for depth, rows in product([96, 100], [1, 20]):
        blocks = -(-depth // 32)
        zero = {
            "none": None,
            "packed": codes(np.uint8, 24, -(-blocks * bits // 8)),
            "floats": floats(24, blocks) + 8,
        }[zeros]
        weight = codes(np.uint8, 24, blocks, 4 * bits), floats(24, blocks), zero, None, floats(24)
        options = {"K": depth, "N": 24, "bits": bits, "block_size": 32, "stored": range(1, 6)}
        agree("com.microsoft.MatMulNBits", floats(2, rows, depth), *weight, **options)


def test_slices_and_pads(agree):
    x, far = floats(6, 5), 2**63 - 1
    for start, end, step in product([-far, -7, -2, 0, 9], [-far, -1, 3, 99], [-far, -2, 1, far]):
        agree("Slice", x, [start], [end], [0], [step])
    for mode in ("constant", "edge", "reflect", "wrap"):
        agree("Pad", x, [2, 0, 1, 3], mode=mode)
    agree("Pad", x, [-1, 2, 1, -2], F(7), stored=[1, 2])
    agree("Pad", np.arange(6), [1, 2], np.int64(2**40 + 1), stored=[1, 2])


def test_integer_arithmetic_on_the_device_and_the_host(agree):
    a, b = np.array([7, -7, 7, -7, 6, 0, 2**53 + 1]), np.array([2, 2, -2, -2, -3, 5, 1])
    for stored in ([], [0, 1]):
        agree("Div", a, b, stored=stored)
        agree("Mod", a, b, stored=stored)
        agree("Mod", a[:-1], b[:-1], fmod=1, stored=stored)
        agree("Pow", a[:-1], abs(b[:-1]), stored=stored)
        agree("ReduceSum", np.int32(b), stored=stored[:1])
        agree("CumSum", np.int32(b), np.int64(0), exclusive=1, reverse=1, stored=stored)


def test_old_opsets(agree):
    x = floats(2, 3, 4)
    for kind in ("Softmax", "LogSoftmax", "Hardmax"):
        agree(kind, x, opset=11)
    agree("Slice", x, opset=9, starts=[1, -3], ends=[9, -1], axes=[0, 2])
    agree("Pad", x, opset=7, pads=[0, 1, 0, 0, 0, 2], value=1.5)
    agree("Clip", x, opset=7, min=-0.5)
    agree("Split", x, opset=11, outputs=2, axis=2, split=[1, 3])
    agree("TopK", x, opset=9, outputs=2, k=2)
    agree("ReduceL2", x, opset=7, axes=[0, 2], keepdims=0)
    agree("Dropout", x, opset=7, ratio=0.3)
    agree(
        "BatchNormalization",
        x,
        *(floats(3, 4, seed=seed) ** 2 for seed in range(4)),
        opset=7,
        spatial=0,
    )
