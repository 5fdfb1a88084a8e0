"""The memory behind a descriptor's pointers."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from mpsx._arrays.allocation import wrap
from mpsx._arrays.creation import asarray
from mpsx._arrays.ndarray import NDArray, host_address, wait_for_values
from mpsx._base import arguments
from mpsx._base.dtypes import DType
from mpsx._base.errors import InvalidValueError, SharingError
from mpsx._native.device import Device
from mpsx.bnns._shape import Axes


class Memory(NamedTuple):
    """Host memory, with the array that owns it. A bare address has no owner and no known size."""

    address: int = 0
    owner: NDArray | None = None
    size: int = 0
    read_only: bool = False

    def at(self, address: int) -> Memory:
        """What is known of a pointer that started here, and that C code may have changed."""
        offset = address - self.address
        if self.owner is None or not 0 <= offset <= self.size:
            return Memory(address)
        return self._replace(address=address, size=self.size - offset)

    def require(self, size: int, name: str) -> None:
        if self.address == 0 and size > 0:
            raise InvalidValueError(f"{name} is NULL")
        if self.owner is not None and size > self.size:
            raise InvalidValueError(
                f"the descriptor needs {size} bytes, but {name} has {self.size}"
            )

    def view(self, dtype: DType, axes: Axes, device: Device, name: str) -> NDArray:
        self.require(bytes_for(axes.span, dtype.bits), name)
        if not device.shares_host_memory:
            raise SharingError(f"{device} cannot share host memory")
        if self.owner is not None:
            wait_for_values([self.owner])  # the new array will not know what is to write the owner
        lengths, strides = (arguments.lengths(values, name) for values in axes)
        return wrap(device, dtype, lengths, strides, self.address, self.read_only, self.owner)


def bytes_for(elements: int, bits: int) -> int:
    return -(-elements * bits // 8)


def shared_array(source: object) -> NDArray:
    """An NDArray as it is, or one over the memory of a NumPy array, buffer or DLPack tensor."""
    return source if isinstance(source, NDArray) else asarray(source, device="cpu", copy=False)


def memory_of(array: NDArray) -> Memory:
    if any(stride < 0 and n > 1 for n, stride in zip(array.shape, array.strides, strict=True)):
        raise SharingError("BNNS cannot point to a reversed view, so make a contiguous copy")
    address, read_only = host_address(array)
    size = bytes_for(Axes(array.shape, array.strides).span, array.dtype.bits)
    return Memory(address, array, size, read_only)


def as_memory(value: Any, name: str) -> Memory:
    """None, an address, or anything whose memory can be shared."""
    if isinstance(value, ctypes.c_void_p):
        value = value.value
    if value is None:
        return Memory()
    if isinstance(value, int | np.integer):
        return Memory(arguments.address(value, name))
    return memory_of(shared_array(value))
