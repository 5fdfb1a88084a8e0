"""The converters, on every device."""

import numpy as np
import pytest

import mpsx
from mpsx import formats
from tests.formats import packing
from tests.formats.packing import assert_same


def test_gguf_puts_high_nibbles_in_the_second_half_of_a_block(device):
    header = np.array([0.5, -1], np.float16).view(np.uint8)
    codes = np.array([j + 16 * (15 - j) for j in range(16)], np.uint8)
    weight = formats.from_gguf(np.concatenate([header, codes]), "Q4_1", device=device)
    assert weight.dequantize().numpy()[[0, 1, 15, 16, 31]].tolist() == [-1, -0.5, 6.5, 6.5, -1]


@pytest.mark.parametrize(("version", "stored_zero"), [(1, 7), (2, 8)])
def test_gptq_version_1_stores_its_zero_less_one(device, version, stored_zero):
    word, zero = (np.array([[value]], np.int32) for value in (0x76543210, stored_zero))
    weight = formats.from_gptq(word, zero, np.float16([[0.5]]), version=version, device=device)
    assert_same(weight, [np.arange(-4, 0, 0.5)])


def test_awq_interleaves_its_columns(device):
    word, zero = (np.array([[value]], np.int32) for value in (0x75316420, 0))
    weight = formats.from_awq(word, zero, np.ones((1, 8), np.float16), device=device)
    assert_same(weight, np.arange(8.0)[:, None])


def test_nf4_starts_in_the_high_nibble_and_may_end_mid_byte(device):
    state = {"shape": (3,), "blocksize": 64, "absmax": np.float32([2])}
    weight = formats.from_bitsandbytes(np.uint8([0x0F, 0xF7]), state, device=device)
    assert_same(weight, [-2, 2, 2])


def assert_multiplies(weight, expected):
    x = np.random.default_rng(0).standard_normal((3, expected.shape[1]), np.float32)
    reference = x.astype(np.float64) @ expected.T
    if isinstance(weight, formats.ReorderedArray):
        x, weight = mpsx.Gather(axis=-1)(x, weight.order), weight.quantized
    product = mpsx.Linear(weight)(mpsx.asarray(x, device=weight.device)).numpy()
    assert np.linalg.norm(product - reference) < 1e-5 * np.linalg.norm(reference)


@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"version": 2}, {"bits": 8}, {"zero": 8}, {"group": 128}, {"columns": 136, "group": 64}],
    ids=str,
)
def test_gptq(device, options, act_order):
    tensors, expected = packing.gptq(act_order=act_order, **options)
    settings = {name: options[name] for name in options.keys() & {"bits", "version"}}
    weight = formats.from_gptq(**tensors, **settings, device=device)
    assert_same(weight, expected)
    assert_multiplies(weight, expected)
    assert weight.nbytes < expected.size * (options.get("bits", 4) + 2) / 8


def test_awq(device):
    tensors, expected = packing.awq(rows=24, columns=96)
    weight = formats.from_awq(**tensors, device=device)
    assert_same(weight, expected)
    assert_multiplies(weight, expected)


@pytest.mark.parametrize("bits", [4, 8])
def test_mlx(device, bits):
    tensors, expected = packing.mlx(bits=bits, group=64)
    weight = formats.from_mlx(**tensors, bits=bits, device=device)
    assert_same(weight, expected)
    assert_multiplies(weight, expected)


def test_mlx_shares_memory_on_the_cpu():
    tensors, _ = packing.mlx()
    weight = formats.from_mlx(**tensors, device="cpu")
    tensors["weight"][:] = 0
    assert_same(weight, tensors["biases"].repeat(32, 1))


GPTQ, AWQ, MLX = packing.gptq()[0], packing.awq()[0], packing.mlx()[0]
NF4 = {"shape": (4, 64), "blocksize": 64, "absmax": np.ones(4, np.float32)}


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda: formats.from_gptq(**GPTQ, bits=3), "3-bit GPTQ"),
        (lambda: formats.from_gptq(**GPTQ, bits=8), "does not hold 8-bit zero points"),
        (lambda: formats.from_gptq(**GPTQ, version=3), "1 or 2"),
        (lambda: formats.from_gptq(**GPTQ, group_size=64), "groups of 64"),
        (lambda: formats.from_gptq(**GPTQ, group_size=0), "must be a positive integer"),
        (lambda: formats.from_gptq(**GPTQ | {"g_idx": GPTQ["g_idx"] * 2}), "g_idx"),
        (lambda: formats.from_gptq(**GPTQ | {"g_idx": GPTQ["g_idx"][:-1]}), "g_idx"),
        (lambda: formats.from_gptq(**GPTQ | {"scales": GPTQ["scales"][:, :8]}), "scales of shape"),
        (lambda: formats.from_gptq(**GPTQ | {"qweight": GPTQ["scales"]}), "int32"),
        (lambda: formats.from_gptq(**AWQ), "qzeros"),
        (lambda: formats.from_awq(GPTQ["qweight"], GPTQ["qzeros"], GPTQ["scales"]), "shape"),
        (lambda: formats.from_awq(**AWQ | {"qzeros": AWQ["qzeros"][0]}), "matrices"),
        (lambda: formats.from_mlx(**MLX, bits=6), "6-bit MLX"),
        (lambda: formats.from_mlx(**MLX, bits=8, group_size=32), "groups of 32"),
        (lambda: formats.from_mlx(**MLX | {"biases": MLX["biases"][:, :1]}), "minimums"),
        (lambda: formats.from_gguf(np.zeros(84, np.uint8), "Q2_K"), "Q2_K is not supported"),
        (lambda: formats.from_gguf(np.zeros(19, np.uint8), "Q4_0"), "18-byte blocks"),
        (lambda: formats.from_bitsandbytes(np.zeros(127, np.uint8), NF4), "128 elements"),
        (lambda: formats.from_bitsandbytes(np.zeros(128, np.uint8), {}), "'shape' is missing"),
        (
            lambda: formats.from_bitsandbytes(np.zeros(128, np.uint8), NF4 | {"blocksize": 128}),
            "absmax should have 2",
        ),
    ],
)
def test_inconsistent_arrays_are_refused(convert, message):
    with pytest.raises(mpsx.Error, match=message):
        convert()
