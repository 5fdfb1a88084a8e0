"""The base of the kernels that hold a weight."""

import copy
from typing import Any, Self, TypeAlias

from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.descriptors import QuantizationDescriptor
from mpsx._base.errors import InvalidValueError
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import MultiaryKernel
from mpsx._native.device import Device, device as as_device
from mpsx._quantization.quantized_array import QuantizedArray

Weight: TypeAlias = NDArray | QuantizedArray


def _weight(value: Any, name: str) -> Weight:
    if not isinstance(value, Weight):
        raise arguments.wrong_type(value, name, "an NDArray or a QuantizedArray")
    return value


def split_weight(weight: Weight) -> tuple[QuantizationDescriptor | None, tuple[NDArray, ...]]:
    return (None, (weight,)) if isinstance(weight, NDArray) else (weight.descriptor, weight.sources)


def place(weight: Weight, device: Device, *, snapshot: bool = False) -> Weight:
    if weight.device is device and not snapshot:
        return weight
    descriptor, arrays = split_weight(weight)
    placed = [asarray(array, device=device, copy=True) for array in arrays]
    return placed[0] if descriptor is None else QuantizedArray(descriptor, *placed)


class WeightedKernel(MultiaryKernel):
    """A kernel that runs where its weight is.

    One that comes from a pickle has no device, and moves its arrays to that of its first use.
    """

    weight = Parameter(_weight, "The NDArray or QuantizedArray that is read when the work runs.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        handle = self._handle
        return self._twin(copy.deepcopy(handle.parameters, memo), handle.device)

    def _setup(self, device: DeviceLike, **parameters: object) -> None:
        weight = parameters["weight"]
        if device is None and isinstance(weight, Weight):
            device = weight.device
        target = as_device(device)
        super()._setup(target, **self._converted(parameters, parameters, target))

    def _update(self, changes: Parameters) -> None:
        handle = self._handle
        device = handle.device or handle.parameters["weight"].device
        super()._update(self._converted(changes, handle.parameters | changes, device))

    def _converted(self, changes: Parameters, merged: Parameters, device: Device) -> Parameters:
        """Converts other libraries' arrays in `changes`. `merged` is every parameter, changed."""
        converted = dict(changes)
        for name in changes.keys() & {"weight", "bias"}:
            if changes[name] is not None and not isinstance(changes[name], Weight):
                converted[name] = asarray(changes[name], device=device)
        return converted

    def _build(self, parameters: Parameters, device: Device | None) -> Handle:
        handle = super()._build(parameters, device)
        if device is None:
            return Handle().bind(parameters, None)
        if parameters["weight"].device is not device:
            raise InvalidValueError(
                f"{type(self).__name__}: the weight is on {parameters['weight'].device} "
                f"and the kernel on {device}"
            )
        return handle

    def _moved(self, parameters: Parameters, device: Device | None) -> Parameters:
        target = device or as_device("cpu")
        return {
            name: place(value, target) if isinstance(value, Weight) else value
            for name, value in parameters.items()
        }

    def _handle_on(self, device: Device) -> Handle:
        while (old := self._handle).device is None:
            self._swap_handle(self._build(self._moved(old.parameters, device), device), old)
        return old if old.device is device else super()._handle_on(device)
