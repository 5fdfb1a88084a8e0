"""The user's own kernels."""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpsx._arrays.creation import DeviceLike
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.arguments import Converter, instance_of, optional, text, tuple_of
from mpsx._base.descriptors import NDArrayDescriptor
from mpsx._base.dtypes import as_dtype
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.custom_info import CustomKernelInfo
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import MultiaryKernel
from mpsx._native.device import Device


def _function_address(function: Any, name: str) -> int:
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
    else:
        address = constructors.capsule_address(function) or getattr(function, "address", function)
    if isinstance(address, bool) or not isinstance(address, int | np.integer):
        expected = "an address, a ctypes function, a numba cfunc or a PyCapsule"
        raise arguments.wrong_type(function, name, expected)
    return arguments.integer_between(1, 2**64 - 1)(address, name)


def _function(value: Any, name: str) -> Any:
    _function_address(value, name)
    return value


def _scalar(value: Any, name: str) -> np.generic[Any]:
    if isinstance(value, NDArray | np.ndarray) and value.ndim == 0:
        value = np.asarray(value, value.dtype)[()]
    if isinstance(value, bool):
        return np.bool_(value)
    if isinstance(value, int):
        return np.int32(arguments.int32(value, name))
    if isinstance(value, np.generic):
        as_dtype(value.dtype)
        return value
    if isinstance(value, float):
        return np.float32(value)
    raise arguments.wrong_type(value, name, "a NumPy scalar, an int or a float")


def _info(value: Any, name: str) -> bool | CustomKernelInfo:
    return copy.copy(value) if isinstance(value, CustomKernelInfo) else arguments.flag(value, name)


def _result(value: Any, name: str) -> NDArrayDescriptor:
    return copy.copy(instance_of(NDArrayDescriptor)(value, name))


def _extent(largest: int) -> Converter[tuple[int, ...]]:
    def convert(value: Any, name: str) -> tuple[int, ...]:
        counts = tuple_of(arguments.integer_between(1, largest), 3)
        return (*counts(arguments.shape(value, name), name), 1, 1, 1)[:3]

    return convert


@public
class CustomKernel(MultiaryKernel):
    """Your own kernel: Metal or CUDA source with the entry point `name`, or a C function.

    Its arguments are, in order: a pointer to each source, one to the destination, each scalar, and
    the info if asked for. Arrays arrive in C order, the destination with the values that it had.
    CUDA passes scalars and the info by value, and Metal as `constant` references at successive
    buffer indices. The CPU calls `void cpu(void **arguments)` once, with the address of each
    argument's data. A GPU runs whole threadgroups, so check the thread's index.

    With a `device`, the source is compiled at once, and otherwise at the first use on each device.
    A failure raises CompileError with the compiler's log. Writing a property compiles again.
    """

    name = Parameter(text, "The entry point in the Metal and CUDA sources.")
    metal = Parameter(optional(text), "The Metal Shading Language source, or None.")
    cuda = Parameter(optional(text), "The CUDA C++ source, or None.")
    cpu = Parameter(optional(_function), "An address, ctypes function, numba cfunc or PyCapsule.")
    scalars = Parameter(tuple_of(_scalar), "NumPy scalars; ints become int32, and floats float32.")
    info = Parameter(
        _info, "A CustomKernelInfo, or True for one that describes the destination.", copies=True
    )
    result = Parameter(
        optional(_result), "Describes the result; None makes it like the first source.", copies=True
    )
    grid = Parameter(
        optional(_extent(2**63 - 1)), "Threads in (x, y, z); None is one for each element."
    )
    threadgroup = Parameter(
        optional(_extent(2**31 - 1)), "Threads in each group, in (x, y, z); None is (256, 1, 1)."
    )

    def __init__(
        self,
        name: str,
        *,
        metal: str | None = None,
        cuda: str | None = None,
        cpu: object = None,
        scalars: Sequence[object] = (),
        info: bool | CustomKernelInfo = False,
        result: NDArrayDescriptor | None = None,
        grid: int | Sequence[int] | None = None,
        threadgroup: int | Sequence[int] | None = None,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device,
            name=name,
            metal=metal,
            cuda=cuda,
            cpu=cpu,
            scalars=scalars,
            info=info,
            result=result,
            grid=grid,
            threadgroup=threadgroup,
            label=label,
        )

    def __getstate__(self) -> dict[str, Any]:
        if self.cpu is not None:
            raise InvalidTypeError(
                f"CustomKernel {self.name}: a function's address means nothing in another "
                "process; pickle a copy whose cpu is None"
            )
        return super().__getstate__()

    def _build(self, parameters: Parameters, device: Device | None) -> Handle:
        kinds = ("metal", "cuda", "cpu") if device is None else (device.kind,)
        if all(parameters[kind] is None for kind in kinds):
            needed = " or ".join(f"{kind}=" for kind in kinds)
            raise InvalidValueError(
                f"CustomKernel {parameters['name']}: nothing to run; give {needed}"
            )
        handle = Handle() if device is None else _compile(parameters, device)
        return handle.bind(parameters, device)

    def _handle_on(self, device: Device) -> Handle:
        handle = self._handle
        if handle.device is not None:
            return super()._handle_on(device)
        return handle.variants.setdefault(device, self._build(handle.parameters, device))


def _compile(parameters: Parameters, device: Device) -> Handle:
    code, info = parameters[device.kind], parameters["info"]
    on_cpu = device.kind == "cpu"
    return constructors.custom(
        device,
        parameters["name"].encode(),
        None if on_cpu else code.encode(),
        _function_address(code, "cpu") if on_cpu else 0,
        code,
        parameters["scalars"],
        info if isinstance(info, bool) else bytes(info),
        parameters["result"],
        parameters["grid"] or (0, 0, 0),
        parameters["threadgroup"] or (0, 0, 0),
    )
