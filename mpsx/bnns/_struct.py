"""The fields of BNNSNDArrayDescriptor, over the C struct itself."""

from __future__ import annotations

import ctypes
import math
from typing import Any, TypeVar

from mpsx._base import arguments
from mpsx._base.errors import InvalidTypeError, InvalidValueError, MisuseError
from mpsx._base.records import Field
from mpsx.bnns._enums import as_data_type, as_flags, as_layout
from mpsx.bnns._memory import Memory, as_memory
from mpsx.bnns._shape import MAX_RANK, size_list

T = TypeVar("T")


class _Struct(ctypes.Structure):
    _fields_ = (
        ("flags", ctypes.c_uint32),
        ("layout", ctypes.c_uint32),
        ("size", ctypes.c_size_t * MAX_RANK),
        ("stride", ctypes.c_size_t * MAX_RANK),
        ("data", ctypes.c_void_p),
        ("data_type", ctypes.c_uint32),
        ("table_data", ctypes.c_void_p),
        ("table_data_type", ctypes.c_uint32),
        ("data_scale", ctypes.c_float),
        ("data_bias", ctypes.c_float),
    )


def _eight_sizes(value: Any, name: str) -> tuple[int, ...]:
    entries = size_list(value, name)
    return entries + (0,) * (MAX_RANK - len(entries))


def _float32(value: Any, name: str) -> float:
    number = arguments.real(value, name)
    if math.isinf(ctypes.c_float(number).value) and not math.isinf(number):
        raise InvalidValueError(f"{name} is too large for float32: {number}")
    return number


class _Member(Field[T]):
    def read(self, instance: Fields) -> T:
        return self.checked(instance, getattr(instance._struct, self.name))

    def __set__(self, instance: Fields, value: object) -> None:
        setattr(instance._struct, self.name, self.checked(instance, value))


class _Pointer(_Member[int | None]):
    def __init__(self, doc: str) -> None:
        super().__init__(arguments.optional(arguments.address), doc)

    def __set__(self, instance: Fields, value: object) -> None:
        instance._point(self.name, as_memory(value, self.name))


class Fields:
    """Owns the struct, whose address never changes, and the memory that it points to."""

    flags = _Member(as_flags, "NDArrayFlags.")
    layout = _Member(as_layout, "The DataLayout, which gives the rank and the order of axes.")
    size = _Member(_eight_sizes, "Eight lengths. A shorter sequence is filled out with zeros.")
    stride = _Member(_eight_sizes, "Eight strides in elements, fastest first; 0 is contiguous.")
    data = _Pointer("The address of the elements, or None. Assigning an array keeps it alive.")
    data_type = _Member(as_data_type, "The DataType of the elements. An mpsx dtype is taken too.")
    table_data = _Pointer("The address of an indexed type's table, or None; as for `data`.")
    table_data_type = _Member(as_data_type, "The DataType of the table's entries.")
    data_scale = _Member(_float32, "What integer elements are multiplied by; 0 stands for 1.")
    data_bias = _Member(_float32, "What is then added to them.")

    _storage: _Struct
    _memories: dict[str, Memory] | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        fields = super().__new__(cls)
        fields._storage = _Struct()
        fields._memories = {}
        return fields

    @property
    def address(self) -> int:
        """The address of the struct, to pass to Accelerate. It is valid while this object lives."""
        return ctypes.addressof(self._struct)

    def deallocate(self) -> None:
        """Zeroes the struct and lets go of its memory. Any further use raises.

        Arrays that share the memory keep it alive, and a bare address is left to its owner.
        """
        ctypes.memset(self.address, 0, ctypes.sizeof(_Struct))
        self._memories = None

    def __bytes__(self) -> bytes:
        return bytes(self._struct)

    def __copy__(self) -> Any:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        twin._storage = _Struct.from_buffer_copy(self._struct)
        twin._memories = dict(self._live_memories())
        return twin

    def __reduce__(self) -> str:
        raise InvalidTypeError("a BNNS descriptor holds addresses: pickle its to_array() instead")

    def _live_memories(self) -> dict[str, Memory]:
        if self._memories is None:
            raise MisuseError("this NDArrayDescriptor has been deallocated")
        return self._memories

    @property
    def _struct(self) -> _Struct:
        self._live_memories()
        return self._storage

    def _point(self, name: str, memory: Memory) -> None:
        setattr(self._struct, name, memory.address)
        self._live_memories()[name] = memory

    def _memory(self, name: str) -> Memory:
        known = self._live_memories().get(name, Memory())
        return known.at(getattr(self._struct, name) or 0)
