"""What NumPy's functions and operators do with an NDArray."""

from typing import Any

import numpy as np

from mpsx._arrays.ndarray import NDArray
from mpsx._base import generated_constants as constants
from mpsx._kernels.direct import operate

_COMPARISONS = {
    np.less: constants.LESS,
    np.less_equal: constants.LESS_EQUAL,
    np.equal: constants.EQUAL,
    np.not_equal: constants.NOT_EQUAL,
    np.greater: constants.GREATER,
    np.greater_equal: constants.GREATER_EQUAL,
}
_OPERATORS = _COMPARISONS | {
    np.add: constants.ADD,
    np.subtract: constants.SUBTRACT,
    np.multiply: constants.MULTIPLY,
    np.divide: constants.DIVIDE,
    np.floor_divide: constants.FLOOR_DIVIDE,
    np.remainder: constants.REMAINDER,
    np.power: constants.POW,
    np.bitwise_and: constants.BITWISE_AND,
    np.bitwise_or: constants.BITWISE_OR,
    np.bitwise_xor: constants.BITWISE_XOR,
    np.left_shift: constants.BITWISE_LEFT_SHIFT,
    np.right_shift: constants.BITWISE_RIGHT_SHIFT,
}


def apply_ufunc(ufunc: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """NumPy computes, as if each NDArray were its own.

    But `np.sqrt(2) * array` and `ndarray < array` arrive here too, and those are mpsx's to do.
    """
    is_ours = ufunc in _COMPARISONS or isinstance(inputs[0], np.generic)
    if is_ours and ufunc in _OPERATORS and method == "__call__" and not options:
        result = operate(_OPERATORS[ufunc], inputs[0], inputs[1], None)
        if result is not NotImplemented:
            return result
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(array, NDArray) for array in written):
        return NotImplemented
    options = {name: _in_numpy(value) for name, value in options.items()}
    return getattr(ufunc, method)(*map(_in_numpy, inputs), **options)


def reduce(name: str, array: NDArray, axis: Any, options: dict[str, Any]) -> Any:
    """One of NDArray's reductions. `np.sum(array)` and its like call it too, always with `out`."""
    if "out" in options:
        options = {key: _in_numpy(value) for key, value in options.items()}
        return getattr(np, name)(np.asarray(array), axis=axis, **options)
    return getattr(array.__array_namespace__(), name)(array, axis=axis, **options)


def _in_numpy(value: object) -> object:
    return np.asarray(value) if isinstance(value, NDArray) else value
