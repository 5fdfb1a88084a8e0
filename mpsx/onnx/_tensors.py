"""A graph's values. One that is known while tracing is a NumPy array, and any other an NDArray."""

from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import onnx

import mpsx
from mpsx._base.dtypes import find_dtype
from mpsx.onnx._errors import UnsupportedError

# Either kind of array. Code that takes both gets its functions from `namespace`.
Tensor: TypeAlias = Any
# A Tensor, a list of them, a QuantizedArray, or None for an input that is left out.
Value: TypeAlias = Any

# Known values of up to this many elements stay on the host. Shapes and axes do; weights do not.
SMALL = 64

# The standard's names that NumPy 1 lacks.
_NUMPY = SimpleNamespace(
    **vars(np)
    | {
        "astype": lambda x, dtype, copy=True: x.astype(dtype, copy=copy),
        "concat": np.concatenate,
        "cumulative_prod": np.cumprod,
        "cumulative_sum": np.cumsum,
        "permute_dims": np.transpose,
        "pow": np.power,
    }
)


def is_known(value: Value) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def namespace(x: Tensor) -> Any:
    """The Array API's functions for `x`."""
    return _NUMPY if is_known(x) else mpsx


@cache
def numpy_dtype(code: int) -> np.dtype[Any]:
    """The dtype for one of ONNX's element types."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise UnsupportedError(f"mpsx does not support element type {code}")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "O" else dtype.name


def device_dtype(dtype: Any) -> mpsx.DType:
    if (found := find_dtype(dtype)) is None:
        raise UnsupportedError(f"mpsx does not support {dtype_name(dtype)}")
    return found


def is_float(x: Tensor) -> bool:
    return "float" in x.dtype.name


def belongs_on_host(x: Tensor) -> bool:
    return x.size <= SMALL or find_dtype(x.dtype) is None


def cast(x: Tensor, dtype: Any) -> Tensor:
    """`x` itself, if it has that dtype."""
    if is_known(x):
        return x.astype(dtype, copy=False)
    return mpsx.astype(x, device_dtype(dtype), copy=False)


def widened(x: Tensor) -> Tensor:
    """Half floats as float32, for arithmetic that would overflow or round them."""
    return cast(x, mpsx.float32) if x.dtype.name in ("float16", "bfloat16") else x


def narrowed(x: Tensor, half: mpsx.DType) -> Tensor:
    """float32 as a half type. Finite values stay finite, since masks hold the least float32."""
    xp, largest = namespace(x), float(mpsx.finfo(half).max)
    return cast(xp.where(xp.isinf(x), x, xp.clip(x, -largest, largest)), half)


def on_device(value: Value, device: mpsx.Device) -> Value:
    """Puts a known value on the device. Axes that only repeat take no memory there."""
    if isinstance(value, list):
        return [on_device(each, device) for each in value]
    if not is_known(value):
        return value
    dtype, value = device_dtype(value.dtype), np.asarray(value)
    value.flags.writeable = False  # or a trace would have to watch it for changes
    if 0 not in value.strides or value.size <= 1:
        return mpsx.asarray(value, dtype, device=device)
    distinct = value[tuple(slice(None if stride else 1) for stride in value.strides)]
    return mpsx.broadcast_to(mpsx.asarray(distinct, dtype, device=device), value.shape)


def beside(value: Tensor, x: Tensor) -> Tensor:
    """`value`, put where `x` is."""
    return value if is_known(x) else on_device(value, x.device)


def together(tensors: Sequence[Tensor]) -> list[Tensor]:
    """All on the device, unless all are known."""
    unknown = next((x for x in tensors if not is_known(x)), None)
    return [x if unknown is None else beside(x, unknown) for x in tensors]


def broadcasts_to(x: Tensor | None, shape: tuple[int, ...]) -> bool:
    """An input that is left out does too."""
    if x is None:
        return True
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    return x.ndim <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from 0."""
    if not -rank <= axis < rank:
        raise mpsx.InvalidValueError(f"axis {axis} is out of range for a rank of {rank}")
    return axis % rank


def along(axis: int, entry: Any) -> tuple[Any, ...]:
    """The index that applies `entry` to one axis."""
    return (*[slice(None)] * axis, entry, ...)


def aligned(vector: Tensor, axis: int, rank: int) -> Tensor:
    """`vector`, shaped so that it broadcasts along that axis."""
    return vector[(..., *[None] * (rank - 1 - axis))]


def single(value: Any) -> Any:
    """The number in a known input, which exporters write with a rank of 0 or 1."""
    return np.asarray(value).item()
