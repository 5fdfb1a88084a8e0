"""Comparisons of arrays. NumPy makes them, and the result goes to the array's device."""

from numbers import Number
from typing import Any

import numpy as np

from mpsx._arrays.creation import asarray
from mpsx._arrays.ndarray import COMPARISONS, NDArray
from mpsx._base.dtypes import DType
from mpsx._base.errors import InvalidTypeError, InvalidValueError, own_errors
from mpsx._interop import host, producers


def compare(comparison: np.ufunc, left: object, right: object) -> Any:
    """At least one operand is an NDArray. Gives NotImplemented if the other holds no numbers."""
    arrays = [operand for operand in (left, right) if isinstance(operand, NDArray)]
    device, dtype = arrays[0].device, arrays[0].dtype
    if arrays[-1].device is not device:
        raise InvalidValueError(
            f"cannot compare an array on {device} with one on {arrays[-1].device}; "
            "move one with mpsx.asarray(array, device=...)"
        )
    with own_errors("cannot compare"), np.errstate(over="ignore", invalid="ignore"):
        operands = [_values(operand, dtype) for operand in (left, right)]
        if any(operand is None for operand in operands):
            return NotImplemented
        return asarray(comparison(*operands), device=device)


def reduce_truth(reduction: Any, array: NDArray, axis: Any, options: dict[str, Any]) -> NDArray:
    """`np.all` or `np.any`."""
    with own_errors(reduction.__name__):
        return asarray(reduction(array.numpy() != 0, axis, **options), device=array.device)


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """`ndarray < array` arrives here. Other ufuncs act as if each NDArray were NumPy's."""
    if ufunc in COMPARISONS and method == "__call__" and not options:
        return compare(ufunc, *inputs)
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(array, NDArray) for array in written):
        return NotImplemented
    options = {name: _in_numpy(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_in_numpy, inputs), **options)


def _in_numpy(value: object) -> object:
    return np.asarray(value) if isinstance(value, NDArray) else value


def _values(operand: Any, beside: DType) -> Any:
    """The operand for NumPy, or None. If `beside` is a float, a Python number is rounded to it."""
    values: Any
    if type(operand) in (int, float) and beside._kind == "float":
        values = np.array(float(operand), beside.dtype)
    elif isinstance(operand, Number):
        return operand
    elif isinstance(operand, str | bytes):
        return None
    elif isinstance(operand, NDArray):
        values = operand.numpy()
    elif isinstance(operand, list | tuple | range):
        values = host.from_python(operand, None)
    elif producers.is_on_cuda(operand):
        values = asarray(operand).numpy()
    elif (values := host.view_memory(operand)) is None:
        if hasattr(operand, "dequantize"):
            raise InvalidTypeError(f"to compare a {type(operand).__name__}, pass its dequantize()")
        return None
    # NumPy has no common type for bfloat16 and most others.
    return values.astype(np.float32) if values.dtype.name == "bfloat16" else values
