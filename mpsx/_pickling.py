"""The pickled form of arrays, and the format version of everything that mpsx pickles."""

import math
from pickle import PickleBuffer
from typing import Any

import numpy as np

from mpsx._arrays.creation import asarray, from_nibbles
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.dtypes import as_dtype
from mpsx._base.errors import InvalidValueError, own_errors
from mpsx._interop import host
from mpsx._native.device import device as as_device

FORMAT_VERSION = 1


def check_version(version: object, subject: str) -> None:
    number = arguments.int64(version, f"the format version of this pickled {subject}")
    if number > FORMAT_VERSION:
        raise InvalidValueError(
            f"this {subject} was pickled in format version {number}, and this mpsx reads up to "
            f"version {FORMAT_VERSION}; upgrade mpsx"
        )
    if number < 1:
        raise InvalidValueError(f"this pickled {subject} has no valid format version: {number}")


def reduce_array(array: NDArray, protocol: int) -> tuple[Any, ...]:
    """From protocol 5, contiguous memory that the host can see is offered without a copy."""
    memory = _stored_bytes(array)
    data = PickleBuffer(memory.data) if protocol >= 5 else bytearray(memory.data)
    return restore_array, (FORMAT_VERSION, array.dtype.name, array.shape, data, str(array.device))


def _has_rows_of_whole_bytes(nibbles: NDArray) -> bool:
    if nibbles.size == 0 or nibbles.ndim == 0:
        return False
    *row_strides, step = nibbles.strides
    return step == 1 and all(count % 2 == 0 for count in (nibbles.shape[-1], *row_strides))


def _stored_bytes(array: NDArray) -> host.HostArray:
    if array.dtype.bits > 4:
        values = array.numpy(copy=not array.device.shares_host_memory)
    elif _has_rows_of_whole_bytes(array):
        return _stored_bytes(array.view("uint8"))
    else:
        values = host.pack_nibbles(np.atleast_1d(array.numpy()))
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


# Pickles name this function, so its module, name and parameters must never change.
def restore_array(version: int, name: str, shape: Any, data: Any, device: str) -> NDArray:
    check_version(version, "NDArray")
    dtype, shape = as_dtype(name), arguments.shape(shape)
    rows, length = shape[:-1], shape[-1] if shape else 1
    row_bytes = (length * dtype.bits + 7) // 8
    with own_errors("this pickled NDArray is damaged"):
        memory = np.frombuffer(memoryview(data), np.uint8)
        if min(shape, default=0) < 0 or memory.size != math.prod(rows) * row_bytes:
            raise ValueError(f"{memory.size} bytes are not {dtype} of shape {shape}")
        if dtype.bits > 4:
            return asarray(memory.view(dtype.dtype).reshape(shape), device=device)
        array = from_nibbles(memory.reshape(*rows, row_bytes), dtype, length, as_device(device))
    return array if shape else array[0]
