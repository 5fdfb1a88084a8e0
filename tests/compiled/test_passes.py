"""What the passes make of a function, as `explain` shows it, and that it still gives the same."""

import re

import numpy as np
import pytest

import mpsx
from mpsx import nn


def randoms(device, *shapes):
    random = np.random.default_rng(0)
    return [mpsx.asarray(random.standard_normal(s, np.float32), device=device) for s in shapes]


def commands(function, *arrays):
    """Each command's op and what it took in, once the result has been checked."""
    compiled = mpsx.compile(function)
    np.testing.assert_allclose(compiled(*arrays).numpy(), function(*arrays).numpy(), 1e-5, 1e-5)
    lines = compiled.explain(*arrays).splitlines()[1:]
    return [re.sub(r' \w+ \([^)]*\)| ".*', "", line[5:]) for line in lines]


def test_a_chain_takes_in_its_broadcasts_casts_and_views(device):
    def function(x, row):
        return mpsx.tanh(x.T * row.astype("float16") + 1)[::2]

    assert commands(function, *randoms(device, (40, 100), (40,))) == [
        "elementwise: to float16, multiply, add, tanh"
    ]


def test_a_value_with_several_readers_is_computed_once(device):
    def function(x):
        y = mpsx.exp(x)
        return y / (y + 1)

    assert commands(function, *randoms(device, (5000,))) == ["elementwise: exp, add, divide"]


@pytest.mark.parametrize("length", [1, 16, 150, 128 * 9 + 21])
def test_arithmetic_rounds_as_it_does_step_by_step(device, length):
    def function(x, y):
        a = (3 - x * y) / y
        b = mpsx.tanh(2 / (a - x) ** 2)
        c = (b + b) * (a - 1) + mpsx.maximum(a, b).astype("float16")
        return y - c * c / (x + 0.1)

    x, y = randoms(device, (3, length), (length,))
    np.testing.assert_array_equal(mpsx.compile(function)(x, y).numpy(), function(x, y).numpy())


def test_updates_in_place_fuse(device):
    def function(x):
        y = x * 2
        y += 1
        y *= x
        return -y

    assert commands(function, *randoms(device, (9,))) == [
        "elementwise: multiply, add, multiply, negative"
    ]


def test_a_reduction_takes_in_what_it_reads_and_a_broadcast_is_not_recomputed(device):
    def function(x):
        return x / mpsx.sqrt(mpsx.sum(x * x, axis=-1, keepdims=True))

    assert commands(function, *randoms(device, (8, 512))) == [
        "reduce: multiply, sum",
        "elementwise: sqrt",
        "elementwise: divide",
    ]


def test_dead_common_and_constant_work_goes(device):
    def function(x):
        mpsx.sort(x)
        shift = mpsx.exp(mpsx.arange(4, device=device) / 2)
        return x @ x * (x @ x) * shift

    assert commands(function, *randoms(device, (4, 4))) == [
        "matmul",
        "elementwise: multiply, multiply",
    ]


def test_a_product_takes_in_a_sum(device):
    arrays = randoms(device, (2, 5, 8), (8, 12), (12,))
    assert commands(lambda x, w, b: b + x @ w, *arrays) == ["matmul: add"]


@pytest.mark.parametrize("relu", [nn.ReLU(), lambda x: mpsx.maximum(x, 0)])
def test_a_convolution_takes_in_a_bias_a_residual_and_a_relu(device, relu):
    x, weight, bias = randoms(device, (2, 3, 5, 6), (3, 3, 3, 3), (3, 1, 1))
    convolve = nn.Conv2d(weight, padding=1)
    assert commands(lambda x: relu(convolve(x) + bias + x), x) == ["convolution: add, relu"]
    assert commands(lambda x: relu(convolve(x)) + x, x) == ["convolution: relu", "elementwise: add"]


def test_rows_are_written_where_they_are_wanted(device):
    def heads_last(q):
        return mpsx.reshape(nn.Attention()(q, q, q).transpose((0, 2, 1, 3)), (2, 5, 48))

    assert commands(heads_last, *randoms(device, (2, 3, 5, 16))) == ["attention"]

    def side_by_side(x):
        return -mpsx.concat([x @ x, nn.Softmax()(x)], axis=1)

    expected = ["matmul", "softmax", "elementwise: negative"]
    assert commands(side_by_side, *randoms(device, (8, 8))) == expected


def test_a_chain_longer_than_one_expression_is_cut(device):
    def function(x):
        for step in range(200):
            x = mpsx.abs(x - step)
        return x

    assert 1 < len(commands(function, *randoms(device, (7,)))) <= 16


def test_a_chain_of_products_needs_two_temporaries(device):
    def function(x, weight):
        for _ in range(100):
            x = mpsx.tanh(x @ weight)
        return x

    x, weight = randoms(device, (64, 16), (16, 16))
    explanation = mpsx.compile(function).explain(x, weight)
    assert explanation.startswith(f"200 commands, {2 * x.nbytes} bytes of temporaries")


def test_a_profile_has_an_entry_for_each_command(device):
    compiled = mpsx.compile(lambda x: nn.Softmax(label="scores")(x * 2 + 1))
    entries = compiled.profile(*randoms(device, (4, 8)))
    assert [(entry.op, entry.label) for entry in entries] == [
        ("Fused", None),
        ("Softmax", "scores"),
    ]
    cb = device.command_buffer()
    nn.GELU().encode(cb, compiled.encode(cb, *randoms(device, (4, 8))))
    entries = cb.compile().profile()
    assert [entry.op for entry in entries] == ["Fused", "Softmax", "GELU"]
    assert all(entry.time >= 0 and entry.implementation for entry in entries)


@pytest.mark.parametrize("shape", ["chain", "all alive", "repeats"])
def test_long_functions(shape):
    """Anything that took time in the square of the ops would take minutes."""
    count = 30_000

    def function(x):
        if shape == "chain":
            for _ in range(count):
                x = mpsx.flip(x) + 1
            return x
        terms = [x + (number if shape == "all alive" else 1) for number in range(count)]
        return sum(mpsx.maximum(a, b) for a, b in zip(terms, reversed(terms), strict=True))

    x = mpsx.asarray([1, 2], device="cpu")
    assert mpsx.compile(function)(x).tolist() == function(x).tolist()
