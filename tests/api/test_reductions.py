"""The arguments of a reduction, and its errors. The conformance cases check its values."""

import numpy as np
import pytest

import mpsx
from mpsx import nn


@pytest.mark.parametrize(
    ("dim", "kept"),
    [(np.int64(1), 1), (np.array(1), 1), ([0, -1], (0, -1)), (np.array([1]), (1,)), (None, None)],
)
def test_dim_is_an_integer_some_integers_or_none(device, dim, kept):
    kernel, x = nn.Sum(device=device), np.arange(6, dtype=np.float32).reshape(2, 3)
    assert (kernel.dim, kernel.keepdim) == (-1, False)
    kernel.dim = dim
    assert kernel.dim == kept
    assert kernel(x).tolist() == x.sum(kept).tolist()


@pytest.mark.parametrize(
    ("dim", "error", "message"),
    [
        (1.0, mpsx.InvalidTypeError, "Sum.dim must be an integer"),
        ("0", mpsx.InvalidTypeError, "Sum.dim"),
        ((0, None), mpsx.InvalidTypeError, "each entry of Sum.dim"),
        (2**31, mpsx.InvalidValueError, "Sum.dim must be from"),
        (range(17), mpsx.InvalidValueError, "limit of 16"),
        (2, mpsx.InvalidValueError, r"Sum.*axis 2.*\(2, 3\)"),
        ((0, -3), mpsx.InvalidValueError, "axis -3"),
        ((1, -1), mpsx.InvalidValueError, "axis 1 is repeated"),
    ],
)
def test_bad_axes_are_refused(device, dim, error, message):
    with pytest.raises(error, match=message):
        nn.Sum(dim)(mpsx.zeros((2, 3), device=device))


def test_bad_operands_are_refused(device):
    x = mpsx.zeros((2, 3), device=device)
    with pytest.raises(mpsx.InvalidTypeError, match=r"Sum.*int64.*int32"):
        nn.Sum()(x.view("int32"), out=x[:, 0].view("int32"))
    with pytest.raises(mpsx.InvalidTypeError, match="Sum"):
        nn.Sum()(x, x)
    with pytest.raises(mpsx.InvalidValueError, match=r"Sum.*\(2,\)"):
        nn.Sum()(x, out=mpsx.zeros((2, 1), device=device))


@pytest.mark.parametrize(("dim", "key"), [(0, np.s_[-1]), (1, np.s_[::-1, 0]), ((), np.s_[::-1])])
def test_out_may_overlap_the_source(device, dim, key):
    values = np.arange(35, dtype=np.float32).reshape(5, 7)
    x = mpsx.asarray(values, device=device, copy=True)
    assert nn.Sum(dim)(x, out=x[key]).tolist() == values.sum(dim).tolist()
