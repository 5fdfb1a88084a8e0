"""Makes NDArrays from other objects, sharing their memory where that is possible."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpsx import _arguments, _dlpack, _host
from mpsx._array import NDArray, convert, empty, wrap
from mpsx._device import Device
from mpsx._device import device as as_device
from mpsx._dtypes import DType, DTypeLike, as_dtype, find_dtype, uint64
from mpsx._errors import InvalidTypeError, InvalidValueError, SharingError
from mpsx._host import HostArray

DeviceLike: TypeAlias = Device | str | None

_optional_flag = _arguments.optional(_arguments.flag)


class _CudaMemory(NamedTuple):
    """Another library's array on a GPU."""

    device: Device
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    address: int
    read_only: bool
    owner: object

    def share(self, dtype: DType) -> NDArray:
        return wrap(self.device, dtype, *self[2:])


def asarray(
    obj: object,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> NDArray:
    """An NDArray with the values of a NumPy array, a buffer, a DLPack tensor, a list or a number.

    It shares the memory of `obj` where it can. `copy=False` shares or raises, and `copy=True`
    makes a new array in C order. With no `device`, an NDArray or a CUDA tensor stays where it is,
    and host values go to the default device. Python floats become float32; a float64 array needs
    `dtype=`.
    """
    wanted = None if dtype is None else as_dtype(dtype)
    target = None if device is None else as_device(device)
    copy = _optional_flag(copy, "copy")
    if isinstance(obj, NDArray):
        return _from_array(obj, wanted, target, copy)
    if not isinstance(obj, np.ndarray) and _host.is_on_cuda(obj):
        return _from_cuda(_cuda_memory(obj, target), wanted, target, copy)
    values = _host.view_memory(obj)
    if values is None or isinstance(obj, np.generic):
        values = _host.from_python(obj, wanted)
        if copy is False:
            raise SharingError(f"a {type(obj).__name__} has no memory to share; allow a copy")
        copy = True
    return _from_host(values, wanted, target or as_device(), copy)


def from_dlpack(obj: object) -> NDArray:
    """An NDArray that shares the memory of a DLPack tensor or capsule, on the tensor's device."""
    if isinstance(obj, NDArray):
        return obj[...]
    tensor = _host.take_tensor(obj)
    if tensor.device[0] in _host.DLPACK_ON_CUDA:
        return _from_cuda(_tensor_memory(tensor), None, None, copy=False)
    return _from_host(_host.view_tensor(tensor), None, as_device("cpu"), copy=False)


def pack(codes: object, dtype: DTypeLike, *, device: DeviceLike = None) -> NDArray:
    """Integers as a new int4 or uint4 array.

    They lie two to a byte along the last axis, the even one in the low nibble, and each row starts
    on a byte. A value that does not fit raises.
    """
    packed = as_dtype(dtype)
    if packed.bits != 4:
        raise InvalidTypeError(f"pack makes int4 or uint4 arrays, not {packed}")
    return asarray(codes, packed, device=device, copy=True)


def from_nibbles(packed: HostArray, dtype: DType, length: int, device: Device) -> NDArray:
    """The 4-bit array whose rows are the first `length` nibbles of each row of bytes."""
    return asarray(packed, device=device).view(dtype)[..., :length]


def _from_array(
    array: NDArray, dtype: DType | None, device: Device | None, copy: bool | None
) -> NDArray:
    dtype = dtype or array.dtype
    device = device or array.device
    if device is not array.device:
        # Each device tracks work on its own arrays alone, so memory is shared only on request.
        if copy is False:
            return _from_host(array.numpy(copy=False), dtype, device, copy)
        return _from_host(array.numpy(), dtype, device, copy=True)
    if dtype is array.dtype:
        return convert(array, dtype) if copy else array
    if copy is False:
        raise SharingError(f"{array.dtype} cannot become {dtype} without a copy")
    if dtype.bits == 4:  # the host refuses values that do not fit
        return _from_host(array.numpy(), dtype, device, copy)
    return convert(array, dtype)


def _from_host(
    values: HostArray, dtype: DType | None, device: Device, copy: bool | None
) -> NDArray:
    dtype = dtype or _own_dtype(values.dtype)
    if not copy:
        try:
            return _share_host(values, dtype, device)
        except SharingError:
            if copy is False:
                raise
    array = empty(values.shape, dtype, device=device)
    array.write(values)
    return array


def _own_dtype(native: np.dtype[Any]) -> DType:
    dtype = find_dtype(native)
    if dtype is None:
        raise InvalidTypeError(
            f"mpsx has no {native.name} arrays; pass dtype= to convert, as in "
            "mpsx.asarray(values, dtype=mpsx.float32)"
        )
    return dtype


def _share_host(values: HostArray, dtype: DType, device: Device) -> NDArray:
    if not device.shares_host_memory:
        raise SharingError(f"{device} cannot share host memory; allow a copy")
    if dtype.bits == 4:
        raise SharingError(f"{dtype} values must be packed, which is a copy")
    if not values.dtype.isnative:
        raise SharingError("values in another byte order must be copied")
    if find_dtype(values.dtype) is not dtype:
        raise SharingError(f"{values.dtype} cannot become {dtype} without a copy")
    strides = _element_strides(values.shape, values.strides, values.itemsize)
    address, read_only = values.__array_interface__["data"]
    return wrap(device, dtype, values.shape, strides, address, read_only, values)


def _element_strides(
    shape: tuple[int, ...], byte_strides: tuple[int, ...], itemsize: int
) -> tuple[int, ...]:
    for length, stride in zip(shape, byte_strides, strict=True):
        if stride % itemsize and length > 1:
            raise SharingError(
                f"strides of {byte_strides} bytes are not whole {itemsize}-byte elements"
            )
    return tuple([stride // itemsize for stride in byte_strides])


def _cuda_memory(obj: Any, device: Device | None) -> _CudaMemory:
    if hasattr(obj, "__dlpack__"):
        return _tensor_memory(_host.take_tensor(obj))
    # The interface does not say which GPU holds the memory.
    gpu = device if device and device.kind == "cuda" else as_device("cuda")
    with _host.own_errors(f"cannot import a {type(obj).__name__}"):
        return _interface_memory(obj.__cuda_array_interface__, gpu, obj)


def _tensor_memory(tensor: _dlpack.Tensor) -> _CudaMemory:
    device = as_device(f"cuda:{tensor.device[1]}")
    layout = tensor.shape, tensor.strides, tensor.address, tensor.read_only
    return _CudaMemory(device, _host.tensor_dtype(tensor), *layout, tensor)


def _interface_memory(interface: dict[str, Any], device: Device, owner: object) -> _CudaMemory:
    if not {"typestr", "shape", "data"} <= set(interface):
        raise InvalidValueError("__cuda_array_interface__ lacks typestr, shape or data")
    dtype = np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative:
        raise SharingError("masked or byte-swapped CUDA arrays cannot be imported")
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    if strides is not None:
        strides = _element_strides(shape, strides, dtype.itemsize)
    if interface.get("stream") not in (None, _host.LEGACY_STREAM):
        _wait_for_stream(device, interface["stream"])
    address, read_only = interface["data"]
    return _CudaMemory(device, dtype, shape, strides, address, read_only, owner)


def _wait_for_stream(device: Device, stream: int) -> None:
    """Waits for the producer's work, by committing behind it."""
    with device.command_queue(stream).command_buffer():
        pass


def _from_cuda(
    memory: _CudaMemory, dtype: DType | None, device: Device | None, copy: bool | None
) -> NDArray:
    if memory.dtype == np.float64 and dtype is not None and copy is not False:
        values = memory.share(uint64).numpy().view(np.float64)
        return _from_host(values, dtype, device or memory.device, copy)
    return _from_array(memory.share(_own_dtype(memory.dtype)), dtype, device, copy)
