"""Random programs of views, broadcasts and writes give the same whether compiled or not."""

import random

import numpy as np
import pytest

import mpsx
from mpsx import nn

DTYPES = ["float32", "float32", "float16", "bfloat16", "int32", "int8", "bool"]
UNARY = [mpsx.negative, mpsx.abs, mpsx.sign, mpsx.floor, mpsx.square, mpsx.tanh, nn.ReLU()]
BINARY = [mpsx.add, mpsx.add, mpsx.subtract, mpsx.multiply, mpsx.divide, mpsx.maximum, mpsx.less]


def small(x):
    """Small integers, whose sums and products are exact in any order."""
    return mpsx.astype(mpsx.clip(mpsx.astype(x, "int32"), -3, 3), "float32")


def view(pick, x):
    kind = pick.randrange(5)
    if kind == 0:
        return mpsx.permute_dims(x, pick.sample(range(x.ndim), x.ndim))
    if kind == 1:
        return mpsx.reshape(
            x, pick.choice([(-1,), (2, -1), (-1, 2), (-1, 1, 4), (4, 4), (2, 2, 4)])
        )
    if kind == 2:
        return mpsx.broadcast_to(x, (pick.choice([1, 2, 4]), *x.shape))
    entries = [slice(None), slice(None, None, -1), slice(1, None), slice(None, -1), 0, -1]
    entries += [slice(None, None, 2), slice(1, 2), slice(None), slice(None)]
    return x[tuple(pick.choice(entries) for _ in x.shape)]


def write(pick, x, y):
    kind = pick.randrange(4)
    if kind == 0:
        x[...] = y
    elif kind == 1:
        x += y
    elif kind == 2:
        x[...] = pick.randrange(2)
    else:
        x[[-1, 0]] = y
    return x


def product(pick, x, y):
    x, y = small(x), small(y)
    result = x @ pick.choice([y, x.mT])
    if pick.random() < 0.6:
        result = result + pick.choice([y, y[..., :1], result, 1.0])
    return pick.choice([mpsx.abs, nn.ReLU(), mpsx.flip, mpsx.asarray, mpsx.asarray])(result)


def convolution(pick, x, y):
    image = small(x)[None, None]
    result = nn.Conv2d(small(y)[None, None, :1, :1])(image)
    return nn.ReLU()(result + pick.choice([image, image[..., :1], image.mT]))[0, 0]


def axis_of(pick, x):
    return pick.randrange(-1, x.ndim)


STEPS = [
    *[lambda pick, x, y: view(pick, x)] * 4,
    *[lambda pick, x, y: pick.choice(BINARY)(x, y)] * 5,
    *[write] * 3,
    product,
    lambda pick, x, y: write(pick, x, small(y) @ small(y).mT),
    convolution,
    lambda pick, x, y: pick.choice(UNARY)(x),
    lambda pick, x, y: pick.choice(BINARY)(x, pick.choice([2, -1, 0.5])),
    lambda pick, x, y: mpsx.astype(x, pick.choice(DTYPES)),
    lambda pick, x, y: x.copy(),
    lambda pick, x, y: mpsx.where(x > 0, x, y),
    lambda pick, x, y: mpsx.sum(small(x), axis=axis_of(pick, x), keepdims=pick.random() < 0.7),
    lambda pick, x, y: mpsx.max(x, axis=axis_of(pick, x), keepdims=True),
    lambda pick, x, y: mpsx.concat([x, y], axis=axis_of(pick, x)),
    lambda pick, x, y: mpsx.sort(x, axis=axis_of(pick, x)),
    lambda pick, x, y: mpsx.cumulative_sum(small(x), axis=axis_of(pick, x)),
    lambda pick, x, y: x[[0, -1, 0, 0]],
    lambda pick, x, y: pick.choice([mpsx.zeros_like, mpsx.ones_like])(x),
    lambda pick, x, y: mpsx.arange(4, dtype=x.dtype, device=x.device),
]


def run_program(seed, arrays):
    """A step that is refused is left out, and must be so in a trace too."""
    pick, refusals = random.Random(seed), []
    for _ in range(pick.randrange(3, 40)):
        x, y = (pick.choice(arrays[-3:] if pick.random() < 0.7 else arrays) for _ in range(2))
        try:
            result = pick.choice(STEPS)(pick, x, y)
        except (mpsx.InvalidValueError, mpsx.InvalidTypeError, mpsx.OutOfRangeError) as error:
            refusals.append(type(error).__name__)
        else:
            if 0 < result.size < 2000:
                arrays.append(result)
    return [arrays[-1], *pick.sample(arrays, pick.randrange(3))], refusals


def make_arrays(seed, device):
    """Three memories, and four arrays that lie in them anyhow."""
    pick, numbers = random.Random(seed), np.random.default_rng(seed)
    memories = [mpsx.asarray(numbers.integers(-3, 4, (6, 8)), device=device) for _ in range(3)]
    memories = [memory.astype(pick.choice(DTYPES[:5])) for memory in memories]
    cuts = [lambda x: x[:4, :4], lambda x: x[1:5, 1:5].T, lambda x: x[5:1:-1, ::2]]
    cuts += [lambda x: mpsx.reshape(x[:2], (4, 4)), lambda x: mpsx.reshape(x[1:3], (4, 4))]
    return memories, [pick.choice(cuts)(pick.choice(memories)) for _ in range(4)]


def assert_same(actual, expected, seed):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"seed {seed}"
        got, wanted = (x.astype("float32").numpy() for x in (got, wanted))
        np.testing.assert_array_equal(got, wanted, f"seed {seed}")


def check_program(seed, device):
    direct_memories, direct_arrays = make_arrays(seed, device)
    memories, (a, b, c, closed_over) = make_arrays(seed, device)
    compiled = mpsx.compile(lambda *given: run_program(seed, [closed_over, *given]))
    for way in ("call", "encode", "program", "call"):
        expected, refusals = run_program(seed, [direct_arrays[3], *direct_arrays[:3]])
        if way == "call":
            actual = compiled(a, b, c)
        else:
            cb = device.command_buffer()
            actual = compiled.encode(cb, a, b, c)
            work = cb.compile() if way == "program" else cb
            work.commit()
            work.wait()
        assert actual[1] == refusals, f"seed {seed}"
        assert_same(actual[0] + memories, expected + direct_memories, f"{seed}, {way}")


@pytest.mark.parametrize("part", range(4))
def test_random_programs(device, part, request):
    count = request.config.getoption("--examples") or (400 if device.kind == "cpu" else 24)
    for seed in range(part, count, 4):
        check_program(seed, device)
