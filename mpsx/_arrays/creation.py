"""Makes NDArrays from other objects, sharing their memory where that is possible."""

from typing import Any, TypeAlias

import numpy as np

from mpsx._arrays import cuda_memory
from mpsx._arrays.allocation import empty, try_to_share, wrap
from mpsx._arrays.ndarray import NDArray, convert
from mpsx._base import arguments
from mpsx._base.dtypes import DType, DTypeLike, as_dtype, find_dtype
from mpsx._base.errors import InvalidTypeError, SharingError
from mpsx._base.generated_dtypes import uint64
from mpsx._interop import copied, host, producers
from mpsx._interop.host import HostArray
from mpsx._native.device import Device, device as as_device

DeviceLike: TypeAlias = Device | str | None

_optional_flag = arguments.optional(arguments.flag)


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
    if wanted is None and not copy and type(obj) is np.ndarray:
        if (shared := try_to_share(obj, target or as_device())) is not None:
            copied.note_shared(obj)
            return shared
    elif not isinstance(obj, np.ndarray) and producers.is_on_cuda(obj):
        memory = cuda_memory.of_producer(obj, target, must_share=copy is False)
        return _from_cuda(memory, wanted, target, copy)
    values = host.view_memory(obj, must_share=copy is False)
    if values is None or isinstance(obj, np.generic):
        values = host.from_python(obj, wanted)
        if copy is False:
            raise SharingError(f"a {type(obj).__name__} has no memory to share; allow a copy")
        copy = True
    return _from_host(values, wanted, target or as_device(), copy, obj)


def from_dlpack(obj: object, *, device: DeviceLike = None, copy: bool | None = None) -> NDArray:
    """An NDArray that shares the memory of a DLPack tensor or capsule, on the tensor's device.

    `device` and `copy` then act as in `asarray`.
    """
    return asarray(_share_tensor(obj), device=device, copy=copy)


def _share_tensor(obj: object) -> NDArray:
    if isinstance(obj, NDArray):
        return obj[...]
    tensor = producers.take_tensor(obj, must_share=True)
    if tensor.device[0] in producers.DLPACK_ON_CUDA:
        return _from_cuda(cuda_memory.of_tensor(tensor), None, None, copy=False)
    return _from_host(producers.view_tensor(tensor), None, as_device("cpu"), copy=False)


def pack(codes: object, dtype: DTypeLike, *, device: DeviceLike = None) -> NDArray:
    """Integers as a new int4 or uint4 array of the same shape.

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
            if not (device.shares_host_memory and array.device.shares_host_memory):
                raise SharingError(f"{device} cannot share memory that is on {array.device}")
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
    values: HostArray, dtype: DType | None, device: Device, copy: bool | None, origin: object = None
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
    if not isinstance(origin, np.ndarray):  # which `write` has noted
        copied.note(origin)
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
    strides = producers.element_strides(values.shape, values.strides, values.itemsize)
    copied.note_shared(values)
    address, read_only = values.__array_interface__["data"]
    return wrap(device, dtype, values.shape, strides, address, read_only, values)


def _from_cuda(
    memory: cuda_memory.CudaMemory, dtype: DType | None, device: Device | None, copy: bool | None
) -> NDArray:
    if memory.dtype == np.float64 and dtype is not None and copy is not False:
        values = memory.share(uint64).numpy().view(np.float64)
        return _from_host(values, dtype, device or memory.device, copy)
    return _from_array(memory.share(_own_dtype(memory.dtype)), dtype, device, copy)
