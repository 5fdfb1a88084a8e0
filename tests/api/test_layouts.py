"""Arrays that span many blocks or thread groups give NumPy's results, however they lie."""

import math

import numpy as np
import pytest

import mpsx
from mpsx._conformance.operand import host_dtype

LENGTHS = (1, 2, 3, 4, 5, 8, 16, 17, 31, 49, 64, 70, 130, 513, 1030, 4200, 9000)
DTYPES = ("float32", "float32", "float16", "bfloat16", "uint8", "int16", "int32", "int64")
MOST_ELEMENTS = 150_000


class Draws:
    def __init__(self, seed, device):
        self.rng, self.device = np.random.default_rng(seed), device
        self.dtype = self.one_of(DTYPES)
        rank = self.rng.integers(1, 5)
        self.shape = (MOST_ELEMENTS,)
        while math.prod(self.shape) >= MOST_ELEMENTS:
            self.shape = tuple(self.one_of(LENGTHS) for _ in range(rank))
        self.axis = int(self.rng.integers(rank))

    def one_of(self, choices):
        return choices[self.rng.integers(len(choices))]

    def array(self, shape=None, dtype=None):
        """A view of small whole numbers, on the device and in NumPy."""
        shape = shape or self.shape
        order = self.one_of([np.arange(len(shape)), self.rng.permutation(len(shape))])
        steps = [self.one_of((1,) * 7 + (2, -1)) for _ in shape]
        stored = [shape[axis] * abs(steps[axis]) + self.one_of((0, 0, 0, 1)) for axis in order]
        whole = self.rng.integers(0, 12, stored).astype(host_dtype(dtype or self.dtype))
        return [
            x.transpose(tuple(np.argsort(order).tolist()))[
                tuple(slice(None, None, step) for step in steps)
            ][tuple(map(slice, shape))]
            for x in (mpsx.asarray(whole.copy(), device=self.device), whole)
        ]

    def smaller(self):
        return tuple(self.one_of((length, length, 1)) for length in self.shape)


def copy(draws):
    (x, values), (out, _) = (
        draws.array(draws.smaller()),
        draws.array(dtype=draws.one_of([None, *DTYPES])),
    )
    (same, _) = draws.array()
    out[...] = same[...] = x
    return mpsx.stack([out.astype(x.dtype), same]), np.broadcast_to(values, (2, *out.shape))


def add(draws):
    (a, left), (b, right), (out, _) = draws.array(), draws.array(draws.smaller()), draws.array()
    return mpsx.nn.Add()(a, b, out=out), left + right


def fused(draws):
    def function(xp, a, b):
        return xp.where(a < b, a * 3, xp.maximum(b, 5) + a)

    (a, left), (b, right) = draws.array(draws.smaller()), draws.array()
    return mpsx.compile(lambda a, b: function(mpsx, a, b))(a, b), function(np, left, right)


def reduce(draws):
    x, values = draws.array()
    axes = tuple(axis for axis in range(x.ndim) if draws.one_of((True, False)))
    if draws.one_of((True, False)):
        return mpsx.max(x, axis=axes), values.astype(float).max(axes)
    dtype = "float32" if "float" in draws.dtype else None
    return mpsx.sum(x, axis=axes, dtype=dtype), values.astype(float).sum(axes)


def fused_sum(draws):
    (a, left), (b, right) = draws.array(dtype="float32"), draws.array(draws.smaller())
    axes = tuple(axis for axis in range(a.ndim) if draws.one_of((True, False)))
    got = mpsx.compile(lambda a, b: mpsx.sum(a * b, axis=axes))(a, b)
    return got, (left * right.astype(float)).sum(axes)


def search(draws):
    x, values = draws.array()
    name = draws.one_of(("argmax", "argmin"))
    return getattr(mpsx, name)(x, axis=draws.axis), getattr(np, name)(
        values.astype(float), draws.axis
    )


def softmax(draws):
    (x, values), (out, _) = (
        draws.array(dtype=draws.one_of(DTYPES[:4])),
        draws.array(dtype="float32"),
    )
    powers = np.exp(values.astype(float))
    return mpsx.nn.Softmax(draws.axis)(x, out=out), powers / powers.sum(draws.axis, keepdims=True)


def pad(draws):
    x, values = draws.array()
    widths = [[draws.one_of((0, 0, 1, 3)) for _ in range(2)] for _ in x.shape]
    mode, name = draws.one_of([("constant", "ZERO"), ("edge", "CLAMP"), ("reflect", "MIRROR")])
    kernel = mpsx.Pad(*zip(*widths, strict=True), edge_mode=mpsx.EdgeMode[name])
    return kernel(x), np.pad(values.astype(float), widths, mode)


def take(draws):
    x, values = draws.array()
    length = x.shape[draws.axis]
    indices = draws.rng.integers(-length, length, draws.one_of((1, 3, length)))
    got = mpsx.take(x, mpsx.asarray(indices, device=x.device), axis=draws.axis)
    return got, values.take(indices, draws.axis)


def take_along(draws):
    x, values = draws.array()
    indices = draws.rng.integers(0, x.shape[draws.axis], draws.smaller())
    got = mpsx.take_along_axis(x, mpsx.asarray(indices, device=x.device), axis=draws.axis)
    return got, np.take_along_axis(values, indices, draws.axis)


@pytest.mark.parametrize(
    "problem", [copy, add, fused, reduce, fused_sum, search, softmax, pad, take, take_along]
)
def test_any_layout(device, problem, request):
    # A GPU compiles a kernel for nearly every one.
    usual = 150 if device.kind == "cpu" else 3
    for seed in range(request.config.getoption("--examples") or usual):
        got, expected = problem(Draws(seed, device))
        assert got.shape == expected.shape, f"seed {seed}"
        tolerance = 1e-5 if problem is softmax else 0
        is_close = abs(got.numpy().astype(float) - expected.astype(float)) <= tolerance * abs(
            expected
        )
        assert is_close.all(), f"seed {seed}"
