"""A model's inputs and outputs, as its file declares them."""

from typing import Any, NamedTuple

import onnx

import mpsx
from mpsx._base.public import public
from mpsx.onnx._errors import UnsupportedError
from mpsx.onnx._tensors import device_dtype, dtype_name, numpy_dtype


@public
class TensorInfo(NamedTuple):
    """An input or an output of a model.

    In `shape`, a string or None is an axis of any length. The shape itself is None if the file
    gives no rank, and so is the dtype of an output for which it gives none.
    """

    name: str
    dtype: mpsx.DType | None
    shape: tuple[int | str | None, ...] | None


def _length(dimension: Any) -> int | str | None:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return int(dimension.dim_value)
    return str(dimension.dim_param) or None


def describe(proto: onnx.ValueInfoProto) -> TensorInfo:
    """Raises an UnsupportedError that holds only the name of what is missing."""
    kind, tensor = proto.type.WhichOneof("value"), proto.type.tensor_type
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"{kind.removesuffix('_type')} inputs and outputs")
    try:
        dtype = device_dtype(numpy_dtype(tensor.elem_type)) if tensor.elem_type else None
    except UnsupportedError:
        raise UnsupportedError(dtype_name(numpy_dtype(tensor.elem_type))) from None
    shape = tuple(map(_length, tensor.shape.dim)) if tensor.HasField("shape") else None
    return TensorInfo(str(proto.name), dtype, shape)


def check(info: TensorInfo, x: Any, half: mpsx.DType | None) -> None:
    """Raises unless `x` can be that input. Where `half` stands in for float32, it will do too."""
    if info.dtype not in (None, x.dtype) and (info.dtype, half) != (mpsx.float32, x.dtype):
        raise mpsx.InvalidTypeError(f"input {info.name!r} must be {info.dtype}, not {x.dtype}")
    if info.shape is not None and (
        len(info.shape) != len(x.shape)
        or any(
            isinstance(length, int) and length != given
            for length, given in zip(info.shape, x.shape, strict=True)
        )
    ):
        raise mpsx.InvalidValueError(
            f"input {info.name!r} must have the shape {info.shape}, not {x.shape}"
        )
