"""NDArrayDescriptor: the ways to make one, and the arrays that it describes."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from mpsx._arrays.allocation import empty, zeros
from mpsx._arrays.creation import DeviceLike, asarray
from mpsx._arrays.ndarray import NDArray
from mpsx._base import arguments
from mpsx._base.dtypes import DTypeLike
from mpsx._base.errors import InvalidValueError, own_errors
from mpsx._base.generated_dtypes import float32, int32, uint8
from mpsx._base.public import public
from mpsx._base.records import Field
from mpsx._interop import host
from mpsx._native.device import Device, device as as_device
from mpsx.bnns import _dequantize, _random
from mpsx.bnns._enums import (
    DataLayout,
    DataType,
    NDArrayFlags,
    as_data_type,
    is_indexed,
    is_integer,
    storage_dtype,
)
from mpsx.bnns._memory import bytes_for, memory_of, shared_array
from mpsx.bnns._shape import Axes, Shape, as_shape, axes_of, is_rotated, is_strided, shape_of
from mpsx.bnns._struct import Fields

ShapeLike: TypeAlias = Shape | Sequence[int] | int
DataTypeLike: TypeAlias = DataType | int | DTypeLike


@public
class NDArrayDescriptor(Fields):
    """BNNSNDArrayDescriptor: `bytes(d)` is the 176-byte struct, and `d.address` is where it lies.

    The constructor sets the fields that it is given and leaves the rest zero. Where a method takes
    a `shape`, that is a `Shape`, or NumPy's lengths for a contiguous array.
    """

    batch_size = Field(
        arguments.integer_between(1, 2**44),
        "How many such arrays follow one another at `data`. The struct does not record it.",
    )

    def __init__(
        self,
        flags: NDArrayFlags | int = NDArrayFlags.BACKPROP_SET,
        layout: DataLayout | int = DataLayout.NONE,
        size: Sequence[int] = (),
        stride: Sequence[int] = (),
        data: object = None,
        data_type: DataTypeLike = DataType.NONE,
        table_data: object = None,
        table_data_type: DataTypeLike = DataType.NONE,
        data_scale: float = 0.0,
        data_bias: float = 0.0,
    ) -> None:
        self.flags = flags
        self.layout = layout
        self.size = size
        self.stride = stride
        self.data = data
        self.data_type = data_type
        self.table_data = table_data
        self.table_data_type = table_data_type
        self.data_scale = data_scale
        self.data_bias = data_bias
        self.batch_size = 1

    @property
    def shape(self) -> Shape:
        """The layout, with as much of `size` and `stride` as it uses."""
        rank = self.layout.rank
        return Shape(self.layout, self.size[:rank], self.stride[:rank])

    @shape.setter
    def shape(self, value: ShapeLike) -> None:
        shape = as_shape(value)
        self.layout, self.size, self.stride = shape.layout, shape.size, shape.stride

    @property
    def data_size(self) -> int:
        """The bytes that one array spans: 0 without data, or where the layout does not tell."""
        if self.data is None or not is_strided(self.layout):
            return 0
        return bytes_for(axes_of(self.shape).span, self.data_type.bits)

    @classmethod
    def without_data(cls, shape: ShapeLike, data_type: DataTypeLike = float32) -> Self:
        """Describes an array and points to none."""
        descriptor = cls(data_type=data_type, data_scale=1.0)
        descriptor.shape = shape
        return descriptor

    @classmethod
    def from_buffer(
        cls,
        data: object,
        shape: ShapeLike,
        data_type: DataTypeLike | None = None,
        *,
        batch_size: int = 1,
    ) -> Self:
        """Describes existing memory: an array or buffer, which it keeps alive, or an address."""
        descriptor = cls.without_data(shape)
        descriptor.data = data
        descriptor.batch_size = batch_size
        memory = descriptor._memory("data")
        if data_type is None:
            if memory.owner is None:
                raise InvalidValueError("a bare address needs a data_type")
            data_type = memory.owner.dtype
        descriptor.data_type = data_type
        if is_strided(descriptor.layout):
            memory.require(descriptor._batch_bytes(), "data")
        return descriptor

    @classmethod
    def from_array(cls, array: object) -> Self:
        """Shares an NDArray or a NumPy array that is in C or Fortran order, gaps allowed."""
        shared = shared_array(array)
        shape = shape_of(Axes(shared.shape, shared.strides))
        return cls.from_buffer(shared, shape, shared.dtype)

    @classmethod
    def allocate_uninitialized(
        cls, shape: ShapeLike, data_type: DataTypeLike = float32, *, batch_size: int = 1
    ) -> Self:
        """Allocates memory and leaves it as it is."""
        return cls._allocate(empty, shape, data_type, batch_size)

    @classmethod
    def allocate(
        cls,
        values: object,
        shape: ShapeLike | None = None,
        data_type: DataTypeLike | None = None,
        *,
        batch_size: int = 1,
    ) -> Self:
        """Allocates a copy of `values`, which have the shape of `to_array()` or are flat.

        Flat values are in the order of memory, without its gaps. With no `shape`, it is that of the
        values, whose first axis is the batch if `batch_size` is above 1.
        """
        dtype = None if data_type is None else storage_dtype(as_data_type(data_type, "data_type"))
        source = asarray(values, dtype, device="cpu")
        if shape is None:
            shape = source.shape[batch_size != 1 :] or 1
        if data_type is None:
            data_type = source.dtype
        descriptor = cls._allocate(zeros, shape, data_type, batch_size)
        descriptor._fill(source.numpy())
        return descriptor

    @classmethod
    def allocate_repeating(
        cls,
        value: float,
        shape: ShapeLike,
        data_type: DataTypeLike = float32,
        *,
        batch_size: int = 1,
    ) -> Self:
        """Allocates memory in which every element is `value`."""
        number = arguments.number(value, "value")
        return cls._generate(lambda *_: number, shape, data_type, batch_size)

    @classmethod
    def allocate_random_uniform(
        cls,
        shape: ShapeLike,
        data_type: DataTypeLike = float32,
        *,
        low: float = 0.0,
        high: float = 1.0,
        seed: int | None = None,
        generator: np.random.Generator | None = None,
        batch_size: int = 1,
    ) -> Self:
        """Allocates floats from `low` up to, but not including, `high`."""
        draw = _random.drawer(_random.uniform, seed, generator, low, high)
        return cls._generate(draw, shape, data_type, batch_size)

    @classmethod
    def allocate_random_normal(
        cls,
        shape: ShapeLike,
        data_type: DataTypeLike = float32,
        *,
        mean: float = 0.0,
        std: float = 1.0,
        seed: int | None = None,
        generator: np.random.Generator | None = None,
        batch_size: int = 1,
    ) -> Self:
        """Allocates normally distributed floats."""
        draw = _random.drawer(_random.normal, seed, generator, mean, std)
        return cls._generate(draw, shape, data_type, batch_size)

    @classmethod
    def allocate_random_integers(
        cls,
        shape: ShapeLike,
        data_type: DataTypeLike = int32,
        *,
        low: int = 0,
        high: int,
        seed: int | None = None,
        generator: np.random.Generator | None = None,
        batch_size: int = 1,
    ) -> Self:
        """Allocates integers from `low` up to, but not including, `high`."""
        draw = _random.drawer(_random.integers, seed, generator, low, high)
        return cls._generate(draw, shape, data_type, batch_size)

    def to_array(self, *, device: DeviceLike = None) -> NDArray:
        """The elements as an NDArray over the same memory, which `numpy.asarray` shares too.

        Axes are in NumPy's order, after one for the batch if `batch_size` is above 1. With no
        `device` it is that of the NDArray that the data came from, or else the CPU.
        """
        dtype = storage_dtype(self.data_type)
        array = self._memory("data").view(dtype, self._batch_axes(), self._device(device), "data")
        return array[..., ::-1, ::-1] if is_rotated(self.layout) else array

    def dequantize(self, *, device: DeviceLike = None) -> NDArray:
        """New float32 values: `data_scale * x + data_bias` of integers, `table[x]` of indices."""
        target = self._device(device)
        host = target if target.shares_host_memory else as_device("cpu")
        values = asarray(self.to_array(device=host), device=target)
        if is_indexed(self.data_type):
            dtype = storage_dtype(self.table_data_type)
            entries = Axes((2**self.data_type.bits,), (1,))
            table = self._memory("table_data").view(dtype, entries, host, "table_data")
            return _dequantize.look_up(values, asarray(table, device=target))
        if is_integer(self.data_type):
            return _dequantize.scale_and_shift(values, self.data_scale or 1.0, self.data_bias)
        return _dequantize.to_floats(values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NDArrayDescriptor):
            return NotImplemented
        return (bytes(self), self.batch_size) == (bytes(other), other.batch_size)

    def __repr__(self) -> str:
        if self._memories is None:
            return "<mpsx.bnns.NDArrayDescriptor, deallocated>"
        shape = self.shape
        data = "no data" if self.data is None else f"data at {self.data:#x}"
        return (
            f"<mpsx.bnns.NDArrayDescriptor {self.data_type.name} {shape.layout.name} "
            f"size={shape.size} stride={shape.stride}, {data}>"
        )

    def _device(self, device: DeviceLike) -> Device:
        owner = self._memory("data").owner
        if device is None:
            return as_device("cpu") if owner is None else owner.device
        return as_device(device)

    def _batch_axes(self) -> Axes:
        axes = axes_of(self.shape)
        if self.batch_size == 1:
            return axes
        return Axes((self.batch_size, *axes.lengths), (self.shape.batch_stride, *axes.strides))

    def _batch_bytes(self) -> int:
        return bytes_for(self._batch_axes().span, self.data_type.bits)

    @classmethod
    def _allocate(
        cls, make: Callable[..., NDArray], shape: Any, data_type: Any, batch_size: int
    ) -> Self:
        descriptor = cls.without_data(shape, data_type)
        descriptor.batch_size = batch_size
        if descriptor.data_type is DataType.NONE:
            raise InvalidValueError("memory cannot be allocated for the data type NONE")
        # Whole batch strides, since BNNS may count the gap after the last element too.
        elements = descriptor.shape.batch_stride * descriptor.batch_size
        size = max(bytes_for(elements, descriptor.data_type.bits), descriptor._batch_bytes())
        descriptor._point("data", memory_of(make(size, uint8, device="cpu")))
        return descriptor

    @classmethod
    def _generate(
        cls, produce: Callable[..., object], shape: Any, data_type: Any, batch_size: int
    ) -> Self:
        descriptor = cls._allocate(zeros, shape, data_type, batch_size)
        array = descriptor.to_array()
        with own_errors(f"cannot fill shape {array.shape}"):
            values = produce(array.shape, array.dtype)
        descriptor._fill(host.stage(values, array.dtype, array.shape))
        return descriptor

    def _fill(self, values: host.HostArray) -> None:
        """Writes unpacked values into newly allocated memory."""
        array, axes = self.to_array(), self._batch_axes()
        if values.shape != array.shape and (values.ndim > 1 or values.size != array.size):
            raise InvalidValueError(
                f"values of shape {values.shape} are neither of shape {array.shape} nor "
                f"{array.size} flat ones"
            )
        owner = self._memory("data").owner
        assert owner is not None
        # Rows of a 4-bit array may start in the middle of a byte, so all of it is written at once.
        flat = owner.view(array.dtype)
        elements = flat.numpy(copy=array.dtype.bits == 4)
        strides = [stride * elements.itemsize for stride in axes.strides]
        stored = np.lib.stride_tricks.as_strided(elements, axes.lengths, strides)
        if values.shape != array.shape:
            stored = stored.transpose(np.argsort(np.negative(strides), kind="stable"))
        elif is_rotated(self.layout):
            stored = stored[..., ::-1, ::-1]
        stored[...] = values.reshape(stored.shape)
        if array.dtype.bits == 4:
            flat.write(elements)
