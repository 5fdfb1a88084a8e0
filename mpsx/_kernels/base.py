"""What every kernel has: parameters, a device, a label, copying and pickling."""

from __future__ import annotations

import copyreg
import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar

from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base.arguments import Converter, optional, text
from mpsx._base.descriptors import NDArrayDescriptor
from mpsx._base.errors import InvalidValueError, MisuseError
from mpsx._base.public import public
from mpsx._base.records import Field
from mpsx._kernels.encoding import GradientState, Handle, Kernel
from mpsx._native.device import Device, device as as_device
from mpsx._pickling import FORMAT_VERSION, check_version

T = TypeVar("T")
Parameters = dict[str, Any]


class Parameter(Field[T]):
    """A writable property of a kernel. A write that fails changes nothing.

    With `copies`, the converter makes a copy, and reading gives another.
    """

    def __init__(self, convert: Converter[T], doc: str, *, copies: bool = False) -> None:
        super().__init__(convert, doc)
        self.copies = copies

    def __set__(self, instance: MultiaryBase, value: object) -> None:
        instance._update({self.name: value})

    def read(self, instance: MultiaryBase) -> T:
        value: T = instance._handle.parameters[self.name]
        return self.checked(instance, value) if self.copies else value


@public
class MultiaryBase(Kernel):
    """The base of all kernels.

    A kernel with a `device` encodes onto that device's command buffers alone; one without, onto
    any. `label` names it in errors and profiles. Parameters are writable properties, and a write
    does not change commands that are already encoded.
    """

    label = Parameter(optional(text), "The kernel's name in errors and profiles, or None.")
    _declared: ClassVar[dict[str, Parameter[Any]]] = {"label": label}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._declared = {
            name: member
            for base in reversed(cls.__mro__)
            for name, member in vars(base).items()
            if isinstance(member, Parameter)
        }

    def __init__(self, *, device: DeviceLike = None, label: str | None = None) -> None:
        self._setup(device, label=label)

    @property
    def device(self) -> Device | None:
        """The device that it runs on, or None for that of each command buffer."""
        return self._handle.device

    def destination_descriptor(
        self, *sources: object, state: GradientState | None = None
    ) -> NDArrayDescriptor:
        """The shape and dtype of the result for those sources."""
        device, arrays = self._adopt(sources)
        return NDArrayDescriptor(*self._describe(device, arrays, state))

    def copy(self, device: DeviceLike = None) -> Self:
        """An independent kernel with the same parameters, on `device` if that is given."""
        handle = self._handle
        target = handle.device if device is None else as_device(device)
        return self._twin(self._moved(handle.parameters, target), target)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        parameters = self._moved(self._handle.parameters, None)
        return {"version": FORMAT_VERSION, "parameters": parameters, "attributes": dict(vars(self))}

    def __setstate__(self, state: object) -> None:
        name = type(self).__name__
        if not isinstance(state, dict):
            raise InvalidValueError(f"this pickled {name} is damaged")
        check_version(state.get("version"), name)
        parameters, attributes = state.get("parameters"), state.get("attributes")
        if not isinstance(parameters, dict) or not isinstance(attributes, dict):
            raise InvalidValueError(f"this pickled {name} is damaged")
        parameters = self._defaults(self._declared.keys() - parameters.keys()) | parameters
        if parameters.keys() != self._declared.keys():
            raise InvalidValueError(f"this pickled {name} has other parameters: {list(parameters)}")
        vars(self).update(attributes)
        self._swap_handle(self._build(self._checked(parameters), None), None)

    @classmethod
    def _defaults(cls, names: set[str]) -> Parameters:
        """For parameters newer than a pickle. The most basic class with a default decides."""
        return {
            name: argument.default
            for base in (cls.__mro__ if names else ())
            if issubclass(base, MultiaryBase)
            for name, argument in inspect.signature(base.__init__).parameters.items()
            if name in names and argument.default is not argument.empty
        }

    def __repr__(self) -> str:
        try:
            handle = self._handle
        except MisuseError:
            return object.__repr__(self)
        shown = {**handle.parameters, "device": handle.device and str(handle.device)}
        fields = [f"{name}={_brief(value)}" for name, value in shown.items() if value is not None]
        return f"{type(self).__name__}({', '.join(fields)})"

    # What subclasses override

    def _create(self, parameters: Parameters) -> Handle:
        """The library's kernel for these parameters."""
        return Handle()

    def _build(self, parameters: Parameters, device: Device | None) -> Handle:
        return self._create(parameters).bind(parameters, device)

    def _moved(self, parameters: Parameters, device: Device | None) -> Parameters:
        """The parameters for a copy on that device, or with None for a pickle."""
        return dict(parameters)

    def _handle_on(self, device: Device) -> Handle:
        """Called by the encode path when the current handle cannot run on `device`."""
        name = type(self).__name__
        if self.device not in (None, device):
            raise InvalidValueError(
                f"{name}: the kernel is on {self.device} and the work on {device}; "
                "use copy(device=...)"
            )
        raise MisuseError(f"{name} is a base class, and has no operation to encode")

    # What subclasses call

    def _setup(self, device: DeviceLike, **parameters: object) -> None:
        target = None if device is None else as_device(device)
        self._swap_handle(self._build(self._checked(parameters), target), None)

    def _update(self, changes: Parameters) -> None:
        changes = self._checked(changes)
        while True:
            old = self._handle
            if self._swap_handle(self._build(old.parameters | changes, old.device), old):
                return

    def _checked(self, parameters: Parameters) -> Parameters:
        declared = self._declared
        return {name: declared[name].checked(self, value) for name, value in parameters.items()}

    def _twin(self, parameters: Parameters, device: Device | None) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        twin._swap_handle(twin._build(parameters, device), None)
        return twin

    def _adopt(
        self, sources: Sequence[object], *others: object
    ) -> tuple[Device, tuple[NDArray, ...]]:
        """The device of a direct call, and its sources as NDArrays. No NDArray is moved."""
        device = self.device
        for value in () if device else (*sources, *others):
            if isinstance(value, NDArray):
                device = value.device
                break
        device = device or as_device()
        return device, tuple([as_operand(source, device) for source in sources])


def as_operand(value: object, device: Device, *, copy: bool | None = None) -> NDArray:
    return value if isinstance(value, NDArray) else asarray(value, device=device, copy=copy)


def _brief(value: object) -> str:
    shown = repr(value)
    return shown if len(shown) <= 160 else f"{shown[:60]}..."
