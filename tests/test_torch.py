"""mpsx.nn agrees with torch, and the gradient kernels with its autograd."""

import numpy as np
import pytest

import mpsx
from mpsx import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tensors(*sources):
    """A shape becomes Gaussian values, and a list becomes indices."""
    return [torch.randn(s) if isinstance(s, tuple) else torch.tensor(s) for s in sources]


def on(device, *sources):
    return [mpsx.asarray(source.detach(), device=device, copy=True) for source in sources]


def assert_close(array, tensor, tolerance=1e-5):
    expected = tensor.detach().numpy()
    got = array.numpy()
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


def attend(**options):
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


def attend_up_to(q, k, v, positions):
    return attend(attn_mask=torch.arange(k.shape[-2]) <= positions[:, None])(q, k, v)


QKV = (2, 6, 4, 16), (2, 2, 7, 16), (2, 2, 7, 24)
FORWARD = {
    "add": (nn.Add(), torch.add, (3, 1, 5), (4, 1)),
    "multiply": (nn.Multiply(), torch.mul, (3, 1, 5), (4, 1)),
    "add integers": (nn.Add(), torch.add, [2**63 - 1, -5], [2**53 + 1]),
    "silu": (nn.SiLU(), F.silu, (5, 40)),
    "gelu": (nn.GELU(), F.gelu, (5, 40)),
    "gelu tanh": (nn.GELU("tanh"), torch.nn.GELU("tanh"), (5, 40)),
    "swiglu": (nn.SwiGLU(), lambda gate, up: F.silu(gate) * up, (5, 40), (5, 40)),
    "rms norm": (nn.RMSNorm(), lambda x, w: F.rms_norm(x, [40], w, 1e-6), (5, 40), (40,)),
    "rms norm eps": (nn.RMSNorm([3, 8], 0.5), torch.nn.RMSNorm([3, 8], 0.5), (5, 3, 8)),
    "layer norm": (nn.LayerNorm(40), torch.nn.LayerNorm(40), (5, 40)),
    "layer norm affine": (
        nn.LayerNorm([3, 8]),
        lambda x, weight, bias: F.layer_norm(x, [3, 8], weight, bias),
        *[(5, 3, 8), (3, 8), (3, 8)],
    ),
    "softmax": (nn.Softmax(), torch.nn.Softmax(-1), (5, 40)),
    "softmax dim": (nn.Softmax(1), torch.nn.Softmax(1), (3, 5, 4)),
    "softmax special": (
        nn.Softmax(),
        torch.nn.Softmax(-1),
        [[0, -np.inf], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0], [3e38, -3e38]],
    ),
    "argmax": (nn.ArgMax(), lambda x: x.argmax(-1), (5, 40)),
    "argmax keepdim": (nn.ArgMax(0, True), lambda x: x.argmax(0, True), (5, 40)),
    "argmax ties": (nn.ArgMax(), lambda x: x.argmax(-1), [[1, 3, 3], [np.inf, np.nan, np.nan]]),
    "attention": (nn.Attention(), attend(is_causal=True), *QKV),
    "attention unmasked": (nn.Attention(0.1, False), attend(scale=0.1), *QKV),
    "attention positions": (nn.Attention(), attend_up_to, *QKV, [3, 4, 0, 6]),
}


@pytest.mark.parametrize("case", FORWARD.values(), ids=FORWARD)
def test_forward(device, case):
    kernel, function, *sources = case
    sources = tensors(*sources)
    assert_close(kernel(*on(device, *sources)), function(*sources))


def attention_mask(kind, shape):
    """Hides a fifth of the keys, a run at each end and one in the middle, and all from query 2."""
    keys = shape[-1]
    is_seen = torch.rand(shape) < 0.8
    for start, end in ((0, 5), (keys // 4, keys - 40), (keys - 11, keys)):
        is_seen[..., start:end] = False
    is_seen[..., 2:3, :] = False
    if kind == "bool":
        return is_seen
    hidden = torch.finfo().min if kind == "least" else -torch.inf
    return torch.where(is_seen, torch.randn(shape), hidden)


@pytest.mark.parametrize("kind", ["bool", "float", "least"])
@pytest.mark.parametrize("own_axes", ["batch", "queries", "all"])
@pytest.mark.parametrize(("is_causal", "window"), [(False, None), (True, None), (True, 37)])
@pytest.mark.parametrize("queries", [3, 290])
def test_masked_attention(device, kind, own_axes, is_causal, window, queries):
    keys = 403
    q, k, v = tensors((2, 4, queries, 16), (2, 2, keys, 16), (2, 2, keys, 24))
    shape = {"batch": (2, 1, 1), "queries": (queries,), "all": (2, 4, queries)}[own_axes]
    mask = attention_mask(kind, (*shape, keys))
    # torch takes a mask or is_causal, but not both.
    behind = torch.arange(queries)[:, None] - torch.arange(keys)
    is_near = (behind >= 0) & (behind < (window or keys)) | (not is_causal)
    combined = mask & is_near if kind == "bool" else torch.where(is_near, mask, -torch.inf)
    kernel = nn.Attention(is_causal=is_causal, window=window)
    assert_close(kernel(*on(device, q, k, v, mask)), attend(attn_mask=combined)(q, k, v))


@pytest.mark.parametrize("hidden_by", ["position", "window", "bool", "float"])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("queries", [5, 70])
def test_a_poisoned_key_reaches_only_the_queries_that_see_it(device, hidden_by, poison, queries):
    keys, poisoned = 200, 140
    q, k, v = tensors((2, queries, 16), (2, keys, 16), (2, keys, 24))
    positions = torch.linspace(100, keys - 1, queries).long()
    window = 30 if hidden_by == "window" else None
    behind = positions[:, None] - torch.arange(keys)
    is_seen, optional = (behind >= 0) & (behind < (window or keys)), [positions]
    if hidden_by in ("bool", "float"):
        mask = torch.rand(queries, keys) < 0.7
        mask[-2:, poisoned] = torch.tensor([True, False])
        is_seen &= mask
        optional.append(mask if hidden_by == "bool" else mask.float().log())
    expected = attend(attn_mask=is_seen)(q, k, v)
    sees_it = is_seen[:, poisoned]
    assert 0 < sees_it.sum() < queries

    k[0, poisoned], v[0, poisoned], v[1, poisoned, 3] = torch.nan, poison, poison
    expected[0, sees_it], expected[1, sees_it, 3] = torch.nan, torch.nan
    got = nn.Attention(window=window)(*on(device, q, k, v, *optional)).numpy()
    np.testing.assert_allclose(np.where(np.isinf(got), np.nan, got), expected, 1e-5, 1e-5)


def test_linear_and_embedding(device):
    weight, bias, x, ids = sources = tensors((9, 20), (9,), (2, 3, 20), [[8, 0], [3, 3]])
    arrays = on(device, *sources)
    assert_close(mpsx.Linear(*arrays[:2])(arrays[2]), F.linear(x, weight, bias))
    assert_close(nn.Embedding(arrays[0])(arrays[3]), F.embedding(ids, weight), 0)


def test_scatter(device):
    cache, values, indices = sources = tensors((2, 9, 5), (2, 3, 5), [7, 0, 4])
    out, *arrays = on(device, *sources)
    assert_close(nn.Scatter(1)(*arrays, out=out), cache.index_copy(1, indices, values), 0)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_multiplies_pairs_as_complex_numbers(device, interleaved):
    x, positions = sources = tensors((3, 4, 32), [0, 1, 17, 90])
    angles = positions[:, None] * 10000.0 ** -(torch.arange(0, 32, 2) / 32)
    pairs = torch.complex(*((x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)))
    turned = torch.view_as_real(pairs * torch.polar(torch.ones(()), angles))
    expected = (turned if interleaved else turned.mT).flatten(-2)
    assert_close(nn.RoPE(interleaved=interleaved)(*on(device, *sources)), expected, 1e-4)


MATMUL = mpsx.MatrixMultiplicationPrimaryGradient(), mpsx.MatrixMultiplicationSecondaryGradient()
PRODUCTS = [
    ((5, 6), (6, 7)),
    ((6,), (6,)),
    ((6,), (2, 6, 7)),
    ((2, 5, 6), (6,)),
    ((2, 1, 5, 6), (3, 6, 7)),
]
BACKWARD = {
    "gather": (mpsx.Gather(), [mpsx.GatherGradient()], lambda x, i: x[i], (6, 4), [5, 0, 5, -1]),
    "gather axis": (
        mpsx.Gather(1),
        [mpsx.GatherGradient()],
        lambda x, i: x[:, i],
        *[(3, 6, 2), [[1, 1], [-5, 4]]],
    ),
    "slice": (
        mpsx.StridedSlice([2, 3], [1, -8], [None, 9]),
        [mpsx.StridedSliceGradient()],
        lambda x: x[1::2, -8:9:3],
        (7, 10, 2),
    ),
    "reversal": (
        mpsx.StridedSlice([-2]),
        [mpsx.StridedSliceGradient()],
        lambda x: x.flip(0)[::2],
        (8, 3),
    ),
    "add": (
        nn.Add(),
        [nn.AddPrimaryGradient(), nn.AddSecondaryGradient()],
        torch.add,
        (3, 1, 5),
        (4, 1),
    ),
    "multiply": (
        nn.Multiply(),
        [nn.MultiplyPrimaryGradient(), nn.MultiplySecondaryGradient()],
        torch.mul,
        *[(3, 1, 5), (4, 1)],
    ),
    "matmul addend": (
        mpsx.MatrixMultiplication(0.5, 2.0),
        MATMUL,
        lambda a, b, c: torch.addmm(c, a, b, alpha=0.5, beta=2.0),
        *[(5, 6), (6, 7), (7,)],
    ),
    **{
        f"{a} @ {b}": (mpsx.MatrixMultiplication(), MATMUL, torch.matmul, a, b) for a, b in PRODUCTS
    },
}


@pytest.mark.parametrize("case", BACKWARD.values(), ids=BACKWARD)
def test_gradients(device, case):
    forward, backwards, function, *sources = case
    sources = [source.requires_grad_(source.is_floating_point()) for source in tensors(*sources)]
    expected = function(*sources)
    arrays = on(device, *sources)
    with device.command_buffer() as cb:
        result, state = forward.encode_with_state(cb, *arrays)
    assert_close(result, expected)

    # The second pass accumulates, as a second backward() does.
    totals = [None] * len(backwards)
    for accumulate in (False, True):
        gradient = torch.randn(expected.shape)
        expected.backward(gradient, retain_graph=True)
        options = {"gradient": on(device, gradient)[0], "state": state, "accumulate": accumulate}
        for side, kernel in enumerate(backwards):
            with device.command_buffer() as cb:
                totals[side] = kernel.encode(cb, *arrays, out=totals[side], **options)
            assert_close(totals[side], sources[side].grad)
