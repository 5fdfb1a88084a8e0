"""Asks other libraries' arrays where they are, and takes their memory through DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpsx import _dlpack
from mpsx._dtypes import find_dtype
from mpsx._errors import SharingError, own_errors

DLPACK_ON_CUDA = (_dlpack.CUDA, _dlpack.CUDA_MANAGED)
DLPACK_ON_HOST = (_dlpack.CPU, _dlpack.CUDA_HOST)


def is_on_cuda(producer: Any) -> bool:
    """Whether another library's array is in a GPU's memory."""
    with own_errors(f"cannot import a {type(producer).__name__}"):
        if hasattr(producer, "__dlpack_device__"):
            return producer.__dlpack_device__()[0] in DLPACK_ON_CUDA
        return hasattr(producer, "__cuda_array_interface__")


def take_tensor(producer: Any) -> _dlpack.Tensor:
    """The tensor of a DLPack producer or capsule."""
    if not hasattr(producer, "__dlpack__"):
        return _dlpack.Tensor(producer)
    if hasattr(producer, "is_neg") and producer.is_neg():
        raise SharingError("DLPack would drop this tensor's pending negation; pass resolve_neg()")
    with own_errors(f"cannot import a {type(producer).__name__} through DLPack"):
        options = {"stream": _dlpack.LEGACY_STREAM} if is_on_cuda(producer) else {}
        try:
            capsule = producer.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = producer.__dlpack__(**options)
    return _dlpack.Tensor(capsule)


def tensor_dtype(tensor: _dlpack.Tensor) -> np.dtype[Any]:
    known = find_dtype(tensor.type_name)
    with own_errors("cannot import through DLPack"):
        return known.dtype if known else np.dtype(tensor.type_name)


class _TensorMemory:
    """Shows a host tensor's bytes to NumPy, which keeps this alive."""

    def __init__(self, tensor: _dlpack.Tensor, itemsize: int) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, tensor.read_only),
            "typestr": f"|V{itemsize}",
            "shape": tensor.shape,
            "strides": tensor.strides and tuple(stride * itemsize for stride in tensor.strides),
        }


def view_tensor(tensor: _dlpack.Tensor) -> np.ndarray[Any, np.dtype[Any]]:
    if tensor.device[0] not in DLPACK_ON_HOST:
        raise SharingError(
            f"the host cannot read memory on DLPack device {tensor.device}; move it to the CPU"
        )
    dtype = tensor_dtype(tensor)
    with own_errors("cannot import through DLPack"):
        if 0 in tensor.shape:
            return np.empty(tensor.shape, dtype)
        return np.asarray(_TensorMemory(tensor, dtype.itemsize)).view(dtype)


def element_strides(
    shape: tuple[int, ...], byte_strides: tuple[int, ...], itemsize: int
) -> tuple[int, ...]:
    for length, stride in zip(shape, byte_strides, strict=True):
        if stride % itemsize and length > 1:
            raise SharingError(
                f"strides of {byte_strides} bytes are not whole {itemsize}-byte elements"
            )
    return tuple([stride // itemsize for stride in byte_strides])
