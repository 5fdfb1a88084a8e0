"""Kernels that hold a weight."""

from __future__ import annotations

import copy
from typing import Any, Self, TypeAlias

from mpsx import _arguments, _constructors
from mpsx._arguments import flag, optional
from mpsx._array import NDArray
from mpsx._creation import DeviceLike, asarray
from mpsx._descriptors import QuantizationDescriptor
from mpsx._device import Device
from mpsx._device import device as as_device
from mpsx._errors import InvalidValueError
from mpsx._kernel import Handle
from mpsx._kernel_base import Parameter, Parameters
from mpsx._kernel_tree import MultiaryKernel
from mpsx._matmul import PRECISION_DOC
from mpsx._public import public
from mpsx._quantized_array import QuantizedArray

Weight: TypeAlias = NDArray | QuantizedArray


def _weight(value: Any, name: str) -> Weight:
    if not isinstance(value, Weight):
        raise _arguments.wrong_type(value, name, "an NDArray or a QuantizedArray")
    return value


def split_weight(weight: Weight) -> tuple[QuantizationDescriptor | None, tuple[NDArray, ...]]:
    return (None, (weight,)) if isinstance(weight, NDArray) else (weight.descriptor, weight.sources)


def _place(weight: Weight, device: Device, *, snapshot: bool = False) -> Weight:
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
        super()._setup(target, **self._taken(parameters, parameters, target))

    def _update(self, changes: Parameters) -> None:
        handle = self._handle
        device = handle.device or handle.parameters["weight"].device
        super()._update(self._taken(changes, handle.parameters | changes, device))

    def _taken(self, changes: Parameters, merged: Parameters, device: Device) -> Parameters:
        """The changes, with other libraries' arrays as NDArrays."""
        taken = dict(changes)
        for name in changes.keys() & {"weight", "bias"}:
            if changes[name] is not None and not isinstance(changes[name], Weight):
                taken[name] = asarray(changes[name], device=device)
        return taken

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
            name: _place(value, target) if isinstance(value, Weight) else value
            for name, value in parameters.items()
        }

    def _held_arrays(self) -> list[NDArray]:
        held = [value for value in self._handle.parameters.values() if isinstance(value, Weight)]
        return [array for value in held for array in split_weight(value)[1]]

    def _handle_on(self, device: Device) -> Handle:
        while (old := self._handle).device is None:
            self._swap_handle(self._build(self._moved(old.parameters, device), device), old)
        return old if old.device is device else super()._handle_on(device)


@public
class Linear(WeightedKernel):
    """`x @ weight.T + bias + residual`, from the sources `x[, residual]`.

    `weight` is an (N, K) array or QuantizedArray, and the kernel runs on its device. It and `bias`
    are read each time that the work runs. `repack=True` instead takes a snapshot of both in the
    device's fastest layout, and lets the originals go.
    """

    bias = Parameter(optional(_arguments.instance_of(NDArray)), "The (N,) addend, or None.")
    precision = Parameter(_arguments.precision, PRECISION_DOC)
    repack = Parameter(flag, "Whether the weight and bias are snapshots.")

    def __init__(
        self,
        weight: object,
        bias: object = None,
        *,
        precision: str = "exact",
        repack: bool = False,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device, weight=weight, bias=bias, precision=precision, repack=repack, label=label
        )

    def _taken(self, changes: Parameters, merged: Parameters, device: Device) -> Parameters:
        taken = super()._taken(changes, merged, device)
        if flag(merged["repack"], "Linear.repack"):
            for name in ("weight", "bias"):
                value = taken.get(name, merged[name])
                if value is not None and (name in changes or "repack" in changes):
                    taken[name] = _place(value, device, snapshot=True)
        return taken

    def _create(self, parameters: Parameters) -> Handle:
        weight = split_weight(parameters["weight"])
        return _constructors.linear(*weight, parameters["bias"], parameters["precision"])
