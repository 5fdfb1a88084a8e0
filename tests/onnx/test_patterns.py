"""What exporters spell out becomes one kernel, and what only looks like it stays right."""

import ml_dtypes
import numpy as np
import pytest

from mpsx.onnx import load

from .support import assert_close, build, check, floats, kinds, reference

F = np.float32
X = floats(2, 5, 16)

NORM = """(float[2, 5, 16] x) => (float[] y) {{
    mean = ReduceMean <axes = {axes}> (x)
    centered = Sub(x, mean)
    square = Pow({normed}, two)
    variance = ReduceMean <axes = {other_axes}> (square)
    padded = Add(variance, epsilon)
    root = Sqrt(padded)
    normal = Div({normed}, root)
    scaled = Mul(scale, normal)
    y = Add(scaled, bias)
}}"""


@pytest.mark.parametrize(
    ("axes", "other_axes", "normed", "shape", "expected"),
    [
        ([-1], [-1], "centered", (16,), ["mpsx.Normalization"]),
        ([1, 2], [1, 2], "centered", (16,), ["mpsx.Normalization"]),
        ([1], [1], "centered", (16,), ["mpsx.Normalization"]),
        ([-1], [-1], "centered", (3, 1, 1, 16), ["mpsx.Normalization"]),
        ([-1], [-1], "x", (16,), ["mpsx.Normalization", "Add"]),
        ([1], [2], "centered", (16,), ["ReduceMean", "Sub", "mpsx.Normalization", "Add"]),
    ],
)
def test_norms(device, axes, other_axes, normed, shape, expected):
    text = NORM.format(axes=axes, other_axes=other_axes, normed=normed)
    weights = {"scale": floats(*shape), "bias": floats(*shape, seed=1)}
    assert kinds(check(build(text, 13, two=F(2), epsilon=F(0.1), **weights), device, X)) == expected


@pytest.mark.parametrize(("root", "is_gelu"), [(2**0.5, True), (1.42, False)])
def test_gelu(device, root, is_gelu):
    text = """(float[2, 5, 16] x) => (float[2, 5, 16] y) {
        a = Div(x, root) b = Erf(a) c = Add(one, b) d = Mul(x, c) y = Mul(d, half)
    }"""
    model = check(build(text, root=F(root), one=F(1), half=F(0.5)), device, X)
    assert (kinds(model) == ["Gelu"]) == is_gelu


def test_tanh_gelu_and_silu(device):
    text = """(float[2, 5, 16] x) => (float[2, 5, 16] y, float[2, 5, 16] z) {
        a = Pow(x, three) b = Mul(a, cubic) c = Add(x, b) d = Mul(c, slope) e = Tanh(d)
        f = Add(e, one) g = Mul(x, half) y = Mul(g, f)
        s = Sigmoid(x) z = Mul(s, x)
    }"""
    numbers = {"three": 3, "cubic": 0.044715, "slope": 0.7978845608, "one": 1, "half": 0.5}
    proto = build(text, **{name: F(value) for name, value in numbers.items()})
    assert kinds(check(proto, device, X)) == ["Gelu", "mpsx.SiLU"]


ATTENTION = """(float[] q, float[] k, float[] v, float[] mask) => (float[] y) {{
    product = MatMul(q, k)
    scores = Div(product, root)
    masked = Add(scores, mask)
    weights = Softmax <axis = {axis}> (masked)
    y = MatMul(weights, v)
}}"""


@pytest.mark.parametrize(
    ("shapes", "axis", "is_one_kernel"),
    [
        ([(2, 3, 5, 8), (2, 3, 8, 7), (2, 3, 7, 4), (2, 1, 1, 7)], -1, True),
        ([(3, 5, 8), (3, 8, 7), (3, 7, 4), (7,)], 2, True),
        ([(2, 3, 5, 8), (2, 3, 8, 7), (2, 3, 7, 4), (7,)], 2, False),
        ([(2, 3, 5, 8), (1, 3, 8, 7), (7, 4), (7,)], -1, False),
        ([(3, 5, 8), (3, 8, 7), (3, 7, 4), (2, 3, 5, 7)], -1, False),
    ],
)
def test_attention(device, shapes, axis, is_one_kernel):
    inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    model = check(build(ATTENTION.format(axis=axis), root=F(3)), device, *inputs, tolerance=1e-4)
    ops = [entry.op.lower() for entry in model.profile(*inputs)]
    assert ("attention" in ops) == is_one_kernel


def test_a_row_that_the_least_float_hides_is_an_average(device):
    mask = np.array([[0, 1, 1], [1, 1, 1]], F).reshape(2, 1, 1, 3) * np.finfo(F).min
    inputs = floats(2, 2, 4, 8), floats(2, 2, 8, 3), floats(2, 2, 3, 8), mask
    check(build(ATTENTION.format(axis=-1), root=F(3)), device, *inputs, tolerance=1e-4)


def test_torchs_attention_with_a_boolean_mask(device):
    text = """(float[2, 3, 4, 8] q, float[2, 3, 4, 8] k, bool[4, 4] sees) => (float[] y) {
        a = Reshape(k, flat) b = Transpose <perm = [0, 2, 1]> (a) keys = Reshape(b, whole)
        width = Shape <start = -1> (q) real = Cast <to = 1> (width) root = Sqrt(real)
        inverse = Reciprocal(root) factor = Sqrt(inverse)
        left = Mul(q, factor) right = Mul(keys, factor) scores = MatMul(left, right)
        mask = Where(sees, zero, hidden) masked = Add(scores, mask) weights = Softmax(masked)
        is_nan = IsNaN(weights) guarded = Where(is_nan, zero, weights) y = MatMul(guarded, k)
    }"""
    proto = build(text, flat=[-1, 4, 8], whole=[2, 3, 8, 4], zero=F([0]), hidden=F([-np.inf]))
    inputs = floats(2, 3, 4, 8), floats(2, 3, 4, 8, seed=1), np.tri(4, k=-1, dtype=bool)
    with np.errstate(invalid="ignore"):
        model = check(proto, device, *inputs, tolerance=1e-4)
    assert {"Softmax", "Where", "Reshape", "Mul"}.isdisjoint(kinds(model))


def test_linears_take_their_biases_and_merge(device):
    text = """(float[2, 5, 16] x) => (float[] q, float[] k, float[] y, float[] wide) {
        a = MatMul(x, wq) q = Add(bq, a)
        k = MatMul(x, wk)
        b = MatMul(q, wo) c = Add(b, bo) y = Add(x, c)
        d = MatMul(k, wd) wide = Add(d, many)
    }"""
    shapes = {"wq": (16, 8), "bq": (8,), "wk": (16, 6), "wo": (8, 16), "bo": (16,)}
    shapes |= {"wd": (6, 20), "many": (3, 1, 1, 1)}
    model = check(
        build(text, **{name: floats(*shape) for name, shape in shapes.items()}), device, X
    )
    assert kinds(model) == ["mpsx.Linear", "Split", *["mpsx.Linear", "Add"] * 2]


def test_a_tied_weight_is_kept_once(device):
    text = """(int64[3] ids) => (float[3, 50] y) {
        x = Gather(table, ids) t = Transpose(table) y = MatMul(x, t)
    }"""
    model = check(build(text, table=floats(50, 8)), device, np.array([1, 7, 49]))
    assert (kinds(model), model.nbytes) == (["Gather", "mpsx.Linear"], 50 * 8 * 4)


def test_a_batch_norm_joins_its_convolution(device):
    text = """(float[1, 4, 6, 6] x) => (float[] y) {
        c = Conv(x, w, b) y = BatchNormalization(c, scale, shift, mean, variance)
    }"""
    vectors = {
        name: floats(5, seed=seed) for seed, name in enumerate(["b", "scale", "shift", "mean"])
    }
    proto = build(text, w=floats(5, 4, 3, 3), variance=floats(5) ** 2, **vectors)
    assert kinds(check(proto, device, floats(1, 4, 6, 6))) == ["Conv"]


@pytest.mark.parametrize("shape", [(1, 5, 4, 4), (5, 1, 1), (3, 5, 4, 4)])
def test_a_convolution_takes_its_residual_and_relu(device, shape):
    text = """(float[1, 4, 6, 6] x, float[] r) => (float[] y) {
        c = Conv(x, w) s = Add(r, c) y = Relu(s)
    }"""
    model = check(build(text, w=floats(5, 4, 3, 3)), device, floats(1, 4, 6, 6), floats(*shape))
    assert kinds(model) == ["mpsx.Conv"]


@pytest.mark.parametrize(
    ("dtype", "options", "shape"),
    [
        (np.uint8, "axis = 1", ()),
        (np.int8, "axis = 1", (24,)),
        (np.int8, "axis = 0", (16,)),
        (ml_dtypes.uint4, "axis = 0, block_size = 6", (3, 24)),
        (ml_dtypes.int4, "axis = -1, block_size = 8", (16, 3)),
    ],
)
def test_quantized_weights_stay_quantized(device, dtype, options, shape):
    text = f"""(float[2, 5, 16] x) => (float[] y) {{
        w = DequantizeLinear <{options}> (codes, scale, zero) y = MatMul(x, w)
    }}"""
    random = np.random.default_rng(0)
    limits = ml_dtypes.iinfo(dtype)
    codes, zero = (
        random.integers(limits.min, limits.max, each).astype(dtype) for each in ((16, 24), shape)
    )
    model = check(build(text, 21, codes=codes, scale=floats(*shape), zero=zero), device, X)
    assert model.nbytes < 16 * 24 * 2


def test_dynamic_quantization(device):
    text = """(float[2, 5, 16] x) => (float[] y) {
        q, x_scale, x_zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, codes, x_zero, zero)
        real = Cast <to = 1> (sums) factor = Mul(x_scale, scale) y = Mul(real, factor)
    }"""
    codes = np.random.default_rng(0).integers(-128, 128, (16, 24), np.int8)
    proto = build(text, codes=codes, zero=codes[0], scale=floats(24))
    model = load(proto, device=device)
    assert_close(model(X), reference(proto, X))
    assert kinds(model) == ["DynamicQuantizeLinear", "mpsx.IntegerLinear"]


@pytest.mark.parametrize("shape", [(), (16,)])
def test_quantized_activations_meet_quantized_weights(device, shape):
    text = """(int8[2, 5, 16] q) => (float[] y) {
        x = DequantizeLinear <axis = -1> (q, x_scale, x_zero)
        w = DequantizeLinear(codes, scale) product = MatMul(x, w) y = Add(product, bias)
    }"""
    codes = np.random.default_rng(0).integers(-128, 128, (16, 24), np.int8)
    extras = {"x_scale": floats(*shape), "x_zero": np.full(shape, -7, np.int8)}
    proto = build(text, 21, codes=codes, scale=floats(24), bias=floats(24, seed=1), **extras)
    assert kinds(check(proto, device, codes.ravel()[:160].reshape(2, 5, 16))) == [
        "mpsx.IntegerLinear"
    ]


def test_attention_with_a_bias_and_a_mask(device):
    text = """(float[] q, float[] k, float[] v, float[] bias, float[] mask) => (float[] y) {
        a = MatMul(q, k) b = Add(a, bias) c = Add(b, mask) p = Softmax(c) y = MatMul(p, v)
    }"""
    shapes = (2, 3, 5, 8), (2, 3, 8, 7), (2, 3, 7, 4), (1, 3, 5, 7), (2, 1, 1, 7)
    model = check(build(text), device, *(floats(*shape) for shape in shapes), tolerance=1e-4)
    assert kinds(model) == ["Add", "mpsx.Attention"]
