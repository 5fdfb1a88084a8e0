import pickle

import ml_dtypes
import numpy as np
import pytest

import mpsx

NAMES = [
    *("float32", "float16", "bfloat16", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
]


@pytest.mark.parametrize("name", NAMES)
def test_a_dtype_stands_for_its_numpy_twin(name):
    dtype, native = getattr(mpsx, name), np.dtype(getattr(ml_dtypes, name, name))
    assert (dtype.name, str(dtype), repr(dtype)) == (name, name, f"mpsx.{name}")
    assert dtype.bits == (4 if name.endswith("int4") else 8 * native.itemsize)
    assert dtype == native == dtype == name
    assert hash(dtype) == hash(native)
    assert np.zeros(1, dtype).dtype == native
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    for spelling in (dtype, name, native, native.type):
        assert mpsx.empty(2, spelling, device="cpu").dtype is dtype


def test_there_are_no_other_dtypes():
    with pytest.raises(mpsx.InvalidTypeError, match="fixed"):
        mpsx.DType("float64")


def test_different_things_are_unequal():
    for other in (mpsx.float16, np.float64, "nonsense", None, 1, float):
        assert mpsx.float32 != other


@pytest.mark.parametrize("bad", [np.float64, "float64", np.complex64, "f4,f4", "(", 3, object])
def test_other_dtypes_are_refused(bad):
    with pytest.raises(mpsx.InvalidTypeError, match="dtype="):
        mpsx.empty(2, bad, device="cpu")
