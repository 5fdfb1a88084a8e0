"""Codes, with the descriptor and extras that give them their values."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from mpsx import _constructors
from mpsx._allocation import empty
from mpsx._array import NDArray
from mpsx._creation import DeviceLike, asarray
from mpsx._dequantize import Dequantize
from mpsx._descriptors import QuantizationDescriptor, copy_quantization
from mpsx._device import Device
from mpsx._device import device as as_device
from mpsx._dtypes import float32
from mpsx._errors import InvalidValueError, MisuseError
from mpsx._kernel_base import as_operand
from mpsx._public import public


class _Contents(NamedTuple):
    descriptor: QuantizationDescriptor
    sources: tuple[NDArray, ...]
    shape: tuple[int, ...]


@public
class QuantizedArray:
    """A quantized array over existing codes `q` and their extras, which are not copied."""

    _contents: _Contents | None = None

    def __init__(self, descriptor: QuantizationDescriptor, q: object, *extras: object) -> None:
        descriptor = copy_quantization(descriptor, "descriptor")
        codes = asarray(q)
        sources = (codes, *(as_operand(extra, codes.device) for extra in extras))
        shape = _constructors.dequantized_shape(descriptor, sources)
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
        from mpsx import formats  # which is built on this module

        formats.save(path, self)

    @staticmethod
    def load(path: str | os.PathLike[str], device: DeviceLike = None) -> QuantizedArray:
        """Reads a file that `save` wrote, with `mpsx.formats.load`."""
        from mpsx import formats

        loaded = formats.load(path, device=device)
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
