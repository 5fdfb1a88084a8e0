"""A quantized weight: its integer codes, and what turns them into floats."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from mpsx._arrays.allocation import empty
from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base import callbacks
from mpsx._base.descriptors import QuantizationDescriptor, copy_quantization
from mpsx._base.errors import InvalidValueError, MisuseError
from mpsx._base.generated_dtypes import float32
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import as_operand
from mpsx._native.device import Device, device as as_device
from mpsx._quantization.dequantize import Dequantize


class _Contents(NamedTuple):
    descriptor: QuantizationDescriptor
    sources: tuple[NDArray, ...]
    shape: tuple[int, ...]


@public
class QuantizedArray:
    """An array of floats that is stored as 4- or 8-bit integer codes `q`, of any shape.

    The extras are the arrays that turn codes into floats: scales, zero points, minimums or a table.
    The descriptor says which there are, and their shapes. No array is copied.
    """

    _contents: _Contents | None = None

    def __init__(self, descriptor: QuantizationDescriptor, q: object, *extras: object) -> None:
        descriptor = copy_quantization(descriptor, "descriptor")
        codes = asarray(q)
        sources = (codes, *(as_operand(extra, codes.device) for extra in extras))
        shape = constructors.dequantized_shape(descriptor, sources)
        self._contents = _Contents(descriptor, sources, shape)

    def _initialized(self) -> _Contents:
        if self._contents is None:
            raise MisuseError("this QuantizedArray was never initialized")
        return self._contents

    @property
    def descriptor(self) -> QuantizationDescriptor:
        """A copy of the descriptor that says how the codes become floats."""
        return copy_quantization(self._initialized().descriptor, "descriptor")

    @property
    def sources(self) -> tuple[NDArray, ...]:
        """The codes, then the extras, in the order that kernels take them."""
        return self._initialized().sources

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values that it stands for."""
        return self._initialized().shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of the codes and extras together."""
        return sum(source.nbytes for source in self.sources)

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return self.sources[0].device

    def dequantize(self) -> NDArray:
        """The values, as a new float32 array."""
        values = empty(self.shape, float32, device=self.device)
        return Dequantize(self.descriptor)(*self.sources, out=values)

    def to(self, device: DeviceLike) -> QuantizedArray:
        """A copy on that device, or itself if it is already there."""
        target = as_device(device)
        if target is self.device:
            return self
        return QuantizedArray(self.descriptor, *(asarray(x, device=target) for x in self.sources))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it to a safetensors file, with `mpsx.formats.save`."""
        callbacks.save_weights(path, self)

    @staticmethod
    def load(path: str | os.PathLike[str], device: DeviceLike = None) -> QuantizedArray:
        """Reads a file that `save` wrote, with `mpsx.formats.load`."""
        loaded = callbacks.load_weights(path, device=device)
        if not isinstance(loaded, QuantizedArray):
            raise InvalidValueError(
                f"{os.fspath(path)} is not one QuantizedArray; read it with mpsx.formats.load"
            )
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.descriptor, *self.sources)

    def __repr__(self) -> str:
        if self._contents is None:
            return object.__repr__(self)
        descriptor = self.descriptor
        scheme = f"{descriptor.scheme.name} {descriptor.dtype}".lower()
        return f"<mpsx.QuantizedArray {self.shape} {scheme} on {self.device}, {self.nbytes} bytes>"
