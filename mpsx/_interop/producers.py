"""Asks other libraries' arrays where they are, and takes their memory through DLPack."""

import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, cast

import numpy as np

from mpsx._base.dtypes import find_dtype
from mpsx._base.errors import SharingError, own_errors
from mpsx._interop import dlpack

DLPACK_ON_CUDA = (dlpack.CUDA, dlpack.CUDA_MANAGED)
DLPACK_ON_HOST = (dlpack.CPU, dlpack.CUDA_HOST)

# Their arrays must never change, which their capsules, from before DLPack 1.0, cannot say.
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib")


def is_on_cuda(producer: Any) -> bool:
    """Whether another library's array is in a GPU's memory."""
    with own_errors(f"cannot import a {type(producer).__name__}"):
        if hasattr(producer, "__dlpack_device__"):
            return producer.__dlpack_device__()[0] in DLPACK_ON_CUDA
        return hasattr(producer, "__cuda_array_interface__")


def take_tensor(producer: Any, *, must_share: bool = False) -> dlpack.Tensor:
    """The tensor of a DLPack producer or capsule."""
    if not hasattr(producer, "__dlpack__"):
        return dlpack.Tensor(producer)
    if hasattr(producer, "is_neg") and producer.is_neg():
        raise SharingError("DLPack would drop this tensor's pending negation; pass resolve_neg()")
    name, library = type(producer).__name__, type(producer).__module__.partition(".")[0]
    with own_errors(f"cannot import a {name} through DLPack"), _on_its_gpu(producer):
        capsule = _ask_for_capsule(producer, must_share)
    tensor = dlpack.Tensor(capsule, read_only=library in _IMMUTABLE_LIBRARIES)
    if must_share and tensor.is_copy:
        raise SharingError(f"this {name} exports a copy, and not its own memory")
    return tensor


def _on_its_gpu(producer: Any) -> AbstractContextManager[object]:
    """torch exports only the tensors of its current GPU."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(producer, torch.Tensor) and producer.is_cuda:
        return cast(AbstractContextManager[object], torch.cuda.device(producer.device))
    return nullcontext()


def _ask_for_capsule(producer: Any, must_share: bool) -> object:
    """Older producers lack `copy`, and those from before DLPack 1.0 `max_version` too."""
    options = {"stream": dlpack.LEGACY_STREAM} if is_on_cuda(producer) else {}
    if must_share:
        with suppress(TypeError):
            return producer.__dlpack__(max_version=(1, 0), dl_device=None, copy=False, **options)
    with suppress(TypeError):
        return producer.__dlpack__(max_version=(1, 0), **options)
    return producer.__dlpack__(**options)


def tensor_dtype(tensor: dlpack.Tensor) -> np.dtype[Any]:
    known = find_dtype(tensor.type_name)
    with own_errors("cannot import through DLPack"):
        return known.dtype if known else np.dtype(tensor.type_name)


class _TensorMemory:
    """Shows a host tensor's bytes to NumPy, which keeps this alive."""

    def __init__(self, tensor: dlpack.Tensor, itemsize: int) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, tensor.read_only),
            "typestr": f"|V{itemsize}",
            "shape": tensor.shape,
            "strides": tensor.strides and tuple(stride * itemsize for stride in tensor.strides),
        }


def view_tensor(tensor: dlpack.Tensor) -> np.ndarray[Any, np.dtype[Any]]:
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
