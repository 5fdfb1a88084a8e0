import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsx

# The error that each scheme must stay under on Gaussian weights, in groups of 32.
# Rounding to nearest gives 0.078 and 0.086 for the first two.
BOUNDS = {"int4": 0.075, "int4-symmetric": 0.085, "int8": 0.0056, "nf4": 0.089}
every_scheme = pytest.mark.parametrize("scheme", BOUNDS)


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def error(quantized, weights):
    weights = np.asarray(weights, np.float64)
    return np.linalg.norm(quantized.dequantize().numpy() - weights) / np.linalg.norm(weights)


@pytest.mark.parametrize(
    ("scheme", "dtypes", "bits"),
    [
        ("int4", ["uint4", "float16", "float16"], 5),
        ("int4-symmetric", ["int4", "float16"], 4.5),
        ("int8", ["int8", "float16"], 8.5),
        ("nf4", ["uint4", "float32", "float16"], 4.5),
    ],
)
def test_layout_and_error(device, scheme, dtypes, bits):
    weights = gaussian(300, 512) * 0.02
    result = mpsx.quantize(weights, scheme, device=device)
    assert (result.shape, result.ndim, result.device) == ((300, 512), 2, device)
    assert [source.dtype for source in result.sources] == dtypes
    assert result.nbytes == weights.size * bits / 8 + 64 * (scheme == "nf4")
    assert result.descriptor.block_shape is None
    assert result.dequantize().dtype is mpsx.float32
    assert error(result, weights) < BOUNDS[scheme]


@every_scheme
@pytest.mark.parametrize(
    ("shape", "group_size"),
    [((9, 33), 32), ((9, 40), 32), ((9, 7), 32), ((9, 45), 7), ((2, 3, 50), 16), ((99,), 1)],
)
def test_any_shape_and_group(device, scheme, shape, group_size):
    weights = gaussian(*shape)
    result = mpsx.quantize(weights, scheme, group_size=group_size, device=device)
    assert result.shape == shape
    assert result.sources[-1].shape == (*shape[:-1], -(-shape[-1] // group_size))
    assert error(result, weights) < 1.2 * BOUNDS[scheme]


@every_scheme
@pytest.mark.parametrize("shape", [(0, 40), (4, 0), (0,)])
def test_empty(scheme, shape):
    assert mpsx.quantize(gaussian(*shape), scheme, device="cpu").dequantize().shape == shape


@every_scheme
def test_constant_groups(scheme):
    weights = np.repeat(np.array([[0, 0.1, -3, 1000.3]], np.float32), 32, axis=1)
    result = mpsx.quantize(weights, scheme, device="cpu")
    assert result.sources[-1].dtype is mpsx.float16
    assert_allclose(result.dequantize().numpy(), weights, rtol=1e-3)


@every_scheme
@pytest.mark.parametrize("factor", [1e-36, 1e-7, 1e7, 1e36])
def test_scales_widen_where_float16_would_not_do(scheme, factor):
    weights = gaussian(600, 256)
    weights[-20:] *= np.float32(factor)
    result = mpsx.quantize(weights, scheme, device="cpu")
    assert result.sources[-1].dtype is mpsx.float32
    difference = (result.dequantize().numpy() - weights)[-20:].astype(np.float64) / factor
    assert np.sqrt(np.mean(difference**2)) < 1.1 * BOUNDS[scheme]


def test_every_kind_of_input_gives_the_same(device):
    weights = gaussian(3, 300, 448).astype(ml_dtypes.bfloat16)
    expected = mpsx.quantize(weights.astype(np.float32), device=device).dequantize().numpy()
    scrambled = np.ascontiguousarray(weights.T).T
    for source in (weights, weights.astype(">f8"), scrambled):
        assert_array_equal(mpsx.quantize(source, device=device).dequantize().numpy(), expected)
    on_device = mpsx.quantize(mpsx.asarray(scrambled, device=device))
    assert on_device.device is device
    assert_array_equal(on_device.dequantize().numpy(), expected)


@every_scheme
def test_the_weights_are_left_alone(scheme):
    for shape, group_size in [((32,), 32), ((4, 8), 1)]:
        weights = gaussian(*shape)
        mpsx.quantize(weights, scheme, group_size=group_size, device="cpu")
        assert_array_equal(weights, gaussian(*shape))


def test_memory_is_bounded():
    weights = np.broadcast_to(gaussian(4096), (2048, 4096))
    tracemalloc.start()
    result = mpsx.quantize(weights, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 8 * 2**20


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e39])
def test_values_that_are_not_finite_are_located(bad):
    weights = np.zeros((5000, 40))
    weights[4321, 37] = bad
    with pytest.raises(mpsx.InvalidValueError, match=r"row 4321 .* column 37"):
        mpsx.quantize(weights, device="cpu")


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([1.0], {"scheme": "int3"}, "nf4"),
        ([1.0], {"group_size": 0}, "group_size"),
        ([1.0], {"group_size": 2.0}, "group_size"),
        (1.0, {}, "axis"),
        (None, {}, "real numbers"),
        (np.ones(2, complex), {}, "real numbers"),
        ([-3e38, 3e38], {}, "too wide"),
    ],
)
def test_bad_arguments(weights, options, message):
    with pytest.raises(mpsx.Error, match=message):
        mpsx.quantize(weights, device="cpu", **options)


def test_a_quantized_array_shares_its_sources(device):
    descriptor = mpsx.AffineQuantizationDescriptor("int8")
    codes = mpsx.asarray([[1, -2]], "int8", device=device)
    array = mpsx.QuantizedArray(descriptor, codes, [[0.5]])
    descriptor.has_min_value = array.descriptor.has_min_value = True
    codes.write([4, 6])
    assert array.sources[0] is codes and array.to(device) is array
    assert array.to("cpu").dequantize().numpy().tolist() == [[2, 3]]
    assert repr(array) == f"<mpsx.QuantizedArray (1, 2) affine int8 on {device}, 6 bytes>"
    for arguments in [(descriptor, codes, [[0.5]]), (None, codes), (descriptor, *[codes] * 20)]:
        with pytest.raises(mpsx.InvalidTypeError):
            mpsx.QuantizedArray(*arguments)


def test_save_and_load(tmp_path):
    pytest.importorskip("safetensors")
    original = mpsx.quantize(gaussian(3, 45), "nf4", device="cpu")
    original.save(tmp_path / "w.safetensors")
    loaded = mpsx.QuantizedArray.load(tmp_path / "w.safetensors", "cpu")
    assert loaded.descriptor == original.descriptor
    assert_array_equal(loaded.dequantize().numpy(), original.dequantize().numpy())


@pytest.mark.parametrize("scheme", ["int4", "int4-symmetric"])
def test_important_columns_get_less_error(scheme):
    weights, importance = gaussian(200, 72), np.where(np.arange(72) % 16 == 3, 100.0, 1.0)
    plain, fitted = (
        (mpsx.quantize(weights, scheme, importance=given).dequantize().numpy() - weights) ** 2
        for given in (None, importance)
    )
    assert (fitted @ importance).sum() < 0.6 * (plain @ importance).sum()
    assert (
        error(mpsx.quantize(weights, scheme, importance=0 * importance), weights) < BOUNDS[scheme]
    )
    for wrong in (importance[1:], -importance, np.nan * importance):
        with pytest.raises(mpsx.InvalidValueError, match="importance must"):
            mpsx.quantize(weights, scheme, importance=wrong)
