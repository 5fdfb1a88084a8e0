"""Other libraries' arrays on a GPU, from DLPack or from the CUDA array interface."""

import ctypes
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mpsx._arrays.allocation import wrap
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.dtypes import DType
from mpsx._base.errors import InvalidValueError, SharingError, own_errors
from mpsx._interop import dlpack, producers
from mpsx._native.device import Device, device as as_device

_PER_THREAD_STREAM = 2
_DEVICE_ORDINAL_ATTRIBUTE = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


class CudaMemory(NamedTuple):
    """Where the elements lie. The dtype is NumPy's, since it may be one that mpsx lacks."""

    device: Device
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    address: int
    read_only: bool
    owner: object

    def share(self, dtype: DType) -> NDArray:
        return wrap(
            self.device, dtype, self.shape, self.strides, self.address, self.read_only, self.owner
        )


def of_producer(producer: Any, target: Device | None, *, must_share: bool) -> CudaMemory:
    if hasattr(producer, "__dlpack__"):
        return of_tensor(producers.take_tensor(producer, must_share=must_share))
    with own_errors(f"cannot import a {type(producer).__name__}"):
        return _of_interface(producer.__cuda_array_interface__, target, producer)


def of_tensor(tensor: dlpack.Tensor) -> CudaMemory:
    device = as_device(f"cuda:{tensor.device[1]}")
    layout = tensor.shape, tensor.strides, tensor.address, tensor.read_only
    return CudaMemory(device, producers.tensor_dtype(tensor), *layout, tensor)


def _of_interface(interface: dict[str, Any], target: Device | None, owner: object) -> CudaMemory:
    if not {"typestr", "shape", "data"} <= set(interface):
        raise InvalidValueError("__cuda_array_interface__ lacks typestr, shape or data")
    dtype = np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative:
        raise SharingError("masked or byte-swapped CUDA arrays cannot be imported")
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    if strides is not None:
        strides = producers.element_strides(shape, strides, dtype.itemsize)
    address, read_only = interface["data"]
    device = _gpu_holding(address, target)
    if interface.get("stream") not in (None, dlpack.LEGACY_STREAM):
        _wait_for_stream(device, interface["stream"])
    return CudaMemory(device, dtype, shape, strides, address, read_only, owner)


def _gpu_holding(address: int, target: Device | None) -> Device:
    """Asks the driver, since the interface does not say. An empty array lies on no GPU."""
    ordinal, pointer = ctypes.c_int(), ctypes.c_uint64(arguments.address(address, "the address"))
    with suppress(OSError):  # with no driver, opening the device says what is missing
        get_attribute = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute
        if get_attribute(ctypes.byref(ordinal), _DEVICE_ORDINAL_ATTRIBUTE, pointer) == 0:
            return as_device(f"cuda:{ordinal.value}")
    return target if target and target.kind == "cuda" else as_device("cuda")


def _wait_for_stream(device: Device, stream: int) -> None:
    """Waits for the producer's work, by committing behind it."""
    if stream == _PER_THREAD_STREAM:
        stream = dlpack.LEGACY_STREAM  # which waits for that of every thread
    with device.command_queue(stream).command_buffer():
        pass
