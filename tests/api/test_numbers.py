"""Arrays as Python numbers, and comparisons."""

import copy
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsx

COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)

# The bytes of the first two spell "7" and "76".
ELEMENTS = [
    ("uint8", 55),
    ("float16", 0.388427734375),
    ("float32", -2.75),
    ("bfloat16", 1.5),
    ("int64", -(2**63) + 1),
    ("uint64", 2**64 - 1),
    ("int16", -300),
    ("int4", -8),
    ("uint4", 15),
    ("bool", True),
]


@pytest.mark.parametrize(("dtype", "value"), ELEMENTS)
def test_an_element_converts_to_its_value(device, dtype, value):
    array = mpsx.asarray([[value], [value]], dtype, device=device)
    element = array[1, 0]
    for convert in (int, float, complex, bool, math.floor if abs(value) < 2**53 else int):
        assert convert(element) == convert(array[1]) == convert(value)
    for number in (element.item(), element.tolist(), array[1].item(), array.tolist()[1][0]):
        assert (number, type(number)) == (value, type(value))
    assert f"{element} {element:9.3f}" == f"{value} {value:9.3f}"
    assert element == value and value in array
    assert np.array([element, element], np.float64).tolist() == [float(value)] * 2
    assert mpsx.asarray([element, element], device=device).tolist() == [value] * 2
    if type(value) is int:
        assert operator.index(element) == value
    else:
        with pytest.raises(mpsx.InvalidTypeError):
            operator.index(element)


@pytest.mark.parametrize("shape", [(0,), (2,)])
@pytest.mark.parametrize(
    "convert", [int, float, complex, bool, operator.index, mpsx.NDArray.item, "{:d}".format]
)
def test_other_sizes_are_no_number(device, shape, convert):
    with pytest.raises(mpsx.Error, match="shape"):
        convert(mpsx.zeros(shape, mpsx.uint8, device=device))


def test_what_is_not_finite_is_no_int(device):
    for element in mpsx.asarray([np.nan, np.inf], device=device):
        with pytest.raises(mpsx.InvalidValueError):
            int(element)


def test_bytes_are_the_elements(device):
    array = mpsx.asarray([[3, 4], [5, 6]], mpsx.uint8, device=device)
    assert (bytes(array.T), bytes(array[0, 0])) == (b"\3\5\4\6", b"\3")
    assert bytes(mpsx.asarray(1.0, mpsx.bfloat16, device=device)) == b"\x80\x3f"
    with pytest.raises(mpsx.SharingError, match="view"):
        bytes(array.view(mpsx.uint4))


def test_builtins_go_by_value(device):
    array = mpsx.asarray([2.0, 3.0, 1.0], device=device)
    best = mpsx.nn.ArgMax()(array)
    assert (int(best), "abc"[best], max(array).item(), list(array).index(1)) == (1, "b", 3, 2)
    assert [x.item() for x in (*sorted(array), *reversed(array))] == [1, 2, 3, 1, 3, 2]
    assert 1.0 in array and array[0] in array
    assert all(absent not in array for absent in (1.5, None, "1"))
    with pytest.raises(TypeError, match="unhashable"):
        _ = array[2] in {1.0}


def test_mpsx_takes_an_element_as_a_number(device):
    two = mpsx.asarray(2, mpsx.uint8, device=device)
    array = mpsx.asarray([5, 6, 7], device=device)
    assert (array[two].item(), array[:two].tolist()) == (7, [5, 6])
    assert mpsx.zeros(two, device=device).shape == mpsx.zeros([two], device=device).shape == (2,)
    assert mpsx.MatrixMultiplication(alpha=mpsx.asarray(55, "uint8", device=device)).alpha == 55
    assert mpsx.nn.ArgMax(dim=two, keepdim=two > 1).keepdim is True
    large = mpsx.asarray(2**62 + 1, device=device)
    assert mpsx.Pad([1], fill_value=large)(array).tolist() == [2**62 + 1, 5, 6, 7]
    (scalar,) = mpsx.CustomKernel("f", cuda="", scalars=[two]).scalars
    assert (scalar, scalar.dtype) == (2, np.uint8)
    with pytest.raises(mpsx.InvalidTypeError):
        array[two > 1]


@pytest.mark.parametrize("text", [memoryview(b"7"), np.array("7"), np.array(b"7"), "7"])
def test_text_is_no_number(text):
    with pytest.raises(mpsx.InvalidTypeError):
        mpsx.MatrixMultiplication(alpha=text)


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "uint4"])
def test_comparisons_match_numpy(device, compare, dtype):
    array, row = mpsx.asarray(GRID.astype(int), dtype, device=device), [4, 1, 0]
    others = [2, 2.5, True, -1, 2**70, np.nan, Fraction(5, 2), np.float16(2), np.int64(2), row]
    others += [np.array(2.0), np.array(row), mpsx.asarray(row, mpsx.float16, device=device)]
    for other in others:
        plain = other.numpy() if isinstance(other, mpsx.NDArray) else other
        for result, expected in [
            (compare(array, other), compare(GRID, plain)),
            (compare(other, array), compare(plain, GRID)),
        ]:
            assert isinstance(result, mpsx.NDArray) and result.device is device
            assert_array_equal(result.numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_array_equals_the_python_float_that_made_it(device, dtype):
    assert mpsx.asarray(0.1, dtype, device=device) == 0.1


def test_comparisons_that_cannot_be_made(device):
    array = mpsx.asarray(GRID, device=device)
    assert (operator.eq(array, None), array != "a") == (False, True)
    with pytest.raises(TypeError):
        operator.lt(array, None)
    with pytest.raises(mpsx.InvalidValueError, match="broadcast"):
        operator.eq(array, [1, 2])
    with pytest.raises(mpsx.InvalidTypeError, match="dequantize"):
        operator.eq(mpsx.quantize(array), array)
    if device.kind != "cpu":
        with pytest.raises(mpsx.InvalidValueError, match="cpu"):
            operator.eq(array, mpsx.asarray(GRID, device="cpu"))


def test_all_and_any(device):
    array = mpsx.asarray(GRID, device=device)
    assert (GRID.copy() == array).all() and np.all(array == GRID) and not (array < 0).any()
    assert array.all(axis=1).tolist() == [False, True]
    assert array.any(0, keepdims=True).tolist() == [[True] * 3]


def test_numpy_still_computes_with_an_array(device):
    array, total = mpsx.asarray(GRID, device=device), GRID.copy()
    total += array
    for result in (total, GRID + array, np.multiply(array, 2), 2 * np.eye(2) @ array):
        assert type(result) is np.ndarray and result.tolist() == (2 * GRID).tolist()
    assert np.sum(array, where=array > 3) == 9
    assert GRID[array > 3].tolist() == [4, 5]
    with pytest.raises(TypeError):
        np.negative(GRID, out=array)


def test_a_device_equals_its_names(device):
    assert device == str(device) == device == device.kind == device == f"{device.kind}:0"
    assert device in {str(device)} and device in {device}
    assert all(device != other for other in ("gpu", f"{device.kind}:1", None, 0))
    assert (device == mpsx.device("cpu")) == (device.kind == "cpu")


def test_a_dtype_differs_from_the_other_byte_order():
    assert mpsx.float32 == "<f4" and mpsx.float32 != ">f4" and mpsx.float32 != np.dtype(">f4")


def test_bnns_descriptors_compare_by_their_fields():
    descriptor = mpsx.bnns.NDArrayDescriptor.from_array(GRID)
    twin = copy.copy(descriptor)
    assert twin == descriptor
    twin.data_bias = 1
    assert twin != descriptor
