"""NDArray: its geometry, its views, and the protocols through which its values leave."""

cimport cython
from libc.stdint cimport uintptr_t

from mpsx cimport abi
from mpsx._interop.buffer cimport fill_buffer, release_buffer
from mpsx._interop.dlpack cimport export_capsule, order_consumer
from mpsx._interop.host_access cimport order_stream, synchronize, transfer
from mpsx._native.device cimport Device, as_device, device_at
from mpsx._native.library cimport check, refuse_uninitialized

import numpy as np

from mpsx._arrays import indexing
from mpsx._base import arguments, callbacks
from mpsx._base.dtypes import BY_CODE, as_dtype
from mpsx._base.errors import (
    InvalidTypeError,
    InvalidValueError,
    OutOfMemoryError,
    SharingError,
    own_errors,
)
from mpsx._base.generated_dtypes import bfloat16, uint16
from mpsx._interop import copied, dlpack, host

cdef tuple API_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12")

cdef abi.mpsx_kernel *identity
check(abi.mpsx_kernel_identity(&identity))


cdef inline mpsx_array *own_pointer(NDArray array) except NULL:
    if array.pointer == NULL:
        refuse_uninitialized(array)
    return array.pointer


cdef mpsx_array *array_pointer(object array, str name) except NULL:
    if not isinstance(array, NDArray):
        raise arguments.wrong_type(array, name, "an NDArray (see mpsx.asarray)")
    return own_pointer(array)


cdef int32_t store_lengths(int64_t *lengths, object values) except -1:
    cdef int32_t count = len(values)
    if count > abi.MPSX_MAX_RANK:
        raise InvalidValueError(f"rank {count} is past the limit of {abi.MPSX_MAX_RANK}")
    for axis in range(count):
        lengths[axis] = values[axis]
    return count


cdef tuple load_lengths(const int64_t *lengths, int32_t count):
    return tuple([lengths[axis] for axis in range(count)])


cdef NDArray allocate(mpsx_device *device, const mpsx_descriptor *descriptor):
    cdef NDArray array = NDArray.__new__(NDArray)
    with nogil:
        status = abi.mpsx_array_empty(device, descriptor, &array.pointer)
    check(status)
    return array


cdef NDArray allocate_like(NDArray model, dtype, Device device):
    cdef mpsx_descriptor descriptor
    descriptor.dtype = dtype._code
    descriptor.rank = store_lengths(descriptor.shape, model.shape)
    return allocate(device.pointer, &descriptor)


def convert(NDArray source not None, dtype):
    """A copy in C order with that dtype, made by the array's own device."""
    cdef NDArray result = allocate_like(source, dtype, source.device)
    device = abi.mpsx_array_device(source.pointer)
    with nogil:
        status = abi.mpsx_run(device, identity, &source.pointer, 1, &result.pointer)
    check(status)
    return result


def restride(NDArray array not None, shape, strides, int64_t offset):
    """Any view within the array's memory. The offset is in elements, from its first."""
    cdef int64_t lengths[abi.MPSX_MAX_RANK]
    cdef int64_t steps[abi.MPSX_MAX_RANK]
    cdef NDArray view = NDArray.__new__(NDArray)
    rank = store_lengths(lengths, shape)
    store_lengths(steps, strides)
    check(abi.mpsx_array_view(own_pointer(array), rank, lengths, steps, offset, &view.pointer))
    return view


def wait_for(arrays):
    """Waits for committed work on each array, on any queue."""
    for array in arrays:
        synchronize(array_pointer(array, "an array"))


def wait_for_values(arrays):
    """As `wait_for`, but raises if an uncommitted command buffer is to write one of them."""
    for array in () if abi.mpsx_is_tracing() else arrays:
        pointer = array_pointer(array, "a source")
        check(abi.mpsx_array_check_written(pointer))
        synchronize(pointer)


cdef int require_host_memory(NDArray array) except -1:
    if not array.device.shares_host_memory:
        raise SharingError(f"the host cannot see memory on {array.device}; numpy() makes a copy")
    return 0


def host_address(array):
    """The first element's address and whether it is read-only, once committed work is done."""
    pointer = array_pointer(array, "array")
    require_host_memory(array)
    if abi.mpsx_is_tracing():
        check(abi.mpsx_array_check_written(pointer))
    synchronize(pointer)
    return <uintptr_t>abi.mpsx_array_data(pointer), abi.mpsx_array_is_read_only(pointer)


cdef bint is_reversed(NDArray array) except -1:
    """Whether any axis steps backwards. torch aborts the process on such a tensor."""
    axes = zip(array.shape, array.strides)
    return array.size > 0 and any([length > 1 and stride < 0 for length, stride in axes])


cdef object unwrap_arguments(tuple given):
    """Lets `f(2, 3)` mean `f((2, 3))`."""
    return given[0] if len(given) == 1 else given


@cython.no_gc
cdef class NDArray(Operators):
    """A strided array on one device, from `asarray`, `empty`, `zeros`, `pack` or a kernel.

    Basic indexing, `reshape`, `transpose` and `view` give views of the same memory. Operators
    call the array functions. Comparisons give bool arrays, so an array has no hash.
    """

    def __init__(self, *args, **kwargs):
        raise InvalidTypeError("get an NDArray from mpsx.asarray, mpsx.empty or mpsx.zeros")

    def __dealloc__(self):
        abi.mpsx_array_release(self.pointer)

    @property
    def device(self):
        """The device whose kernels can use it."""
        return device_at(abi.mpsx_array_device(own_pointer(self)))

    @property
    def dtype(self):
        """The type of its elements."""
        return BY_CODE[abi.mpsx_array_dtype(own_pointer(self))]

    @property
    def ndim(self):
        """The number of axes."""
        return abi.mpsx_array_rank(own_pointer(self))

    @property
    def shape(self):
        """The length of each axis, in NumPy's order."""
        return load_lengths(abi.mpsx_array_shape(self.pointer), self.ndim)

    @property
    def strides(self):
        """The step along each axis, in elements."""
        return load_lengths(abi.mpsx_array_strides(self.pointer), self.ndim)

    @property
    def size(self):
        """The number of elements."""
        return abi.mpsx_array_size(own_pointer(self))

    @property
    def nbytes(self):
        """The bytes that its elements take. Each row of a 4-bit array takes whole bytes."""
        size, bits = self.size, self.dtype.bits
        if bits > 4 or size == 0:
            return size * bits // 8
        row = 1
        for length, stride in zip(self.shape, self.strides):
            if stride == 1:
                row = max(row, length)
        return size // row * ((row + 1) // 2)

    @property
    def metal_buffer(self):
        """The address of its MTLBuffer, and its first element's byte offset there.

        The buffer lasts while the array does. This waits for nothing, and raises off Metal.
        """
        cdef void *native
        cdef int64_t offset
        check(abi.mpsx_array_native(own_pointer(self), &native, &offset))
        return <uintptr_t>native, offset

    @property
    def T(self):
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self):
        """A view with the last two axes swapped."""
        rank = self.ndim
        if rank < 2:
            raise InvalidValueError(f"mT needs two axes, but the shape is {self.shape}")
        return self.transpose(*range(rank - 2), rank - 1, rank - 2)

    def transpose(self, *axes):
        """A view with the axes in that order, or reversed if none are given."""
        cdef int32_t order[abi.MPSX_MAX_RANK]
        cdef int32_t *chosen = NULL
        cdef NDArray view = NDArray.__new__(NDArray)
        given = unwrap_arguments(axes)
        if axes and given is not None:
            given = arguments.shape(given, "axes")
            if len(given) != self.ndim:
                raise InvalidValueError(f"axes {given} do not match shape {self.shape}")
            for place, axis in enumerate(given):
                order[place] = arguments.int32(axis, "an axis")
            chosen = order
        check(abi.mpsx_array_transpose(own_pointer(self), chosen, &view.pointer))
        return view

    def reshape(self, *shape):
        """A view with that shape, of which one length may be -1.

        It raises where only a copy would do; `mpsx.reshape` makes that copy.
        """
        cdef int64_t lengths[abi.MPSX_MAX_RANK]
        cdef NDArray view = NDArray.__new__(NDArray)
        rank = store_lengths(lengths, arguments.shape(unwrap_arguments(shape)))
        check(abi.mpsx_array_reshape(own_pointer(self), rank, lengths, &view.pointer))
        return view

    def view(self, dtype):
        """The same bytes as another dtype. If the widths differ, the last axis changes length."""
        cdef NDArray view = NDArray.__new__(NDArray)
        check(abi.mpsx_array_reinterpret(own_pointer(self), as_dtype(dtype)._code, &view.pointer))
        return view

    def __getitem__(self, key):
        if indexing.picks_by_array(key):
            return callbacks.get_items(self, key)
        return restride(self, *indexing.locate(key, self.shape, self.strides))

    def __setitem__(self, key, value):
        callbacks.set_items(self, key, value)

    def __delitem__(self, key):
        raise InvalidTypeError("an array's shape is fixed, so its elements cannot be deleted")

    def astype(self, dtype, *, copy=True):
        """The values in another dtype, as by `mpsx.astype`."""
        dtype = as_dtype(dtype)
        is_same = not arguments.flag(copy, "copy") and dtype is self.dtype
        return self if is_same else convert(self, dtype)

    def copy(self):
        """A new array in C order, with the same values."""
        return convert(self, self.dtype)

    def to_device(self, device, /, *, stream=None):
        """A copy on that device, or the array itself if it is there."""
        if stream is not None:
            raise InvalidValueError("to_device takes no stream: the copy is done when it returns")
        target = as_device(device)
        if target is self.device:
            return self
        result = allocate_like(self, self.dtype, target)
        result.write(self)
        return result

    def __len__(self):
        if self.ndim == 0:
            raise InvalidTypeError("an array of rank 0 has no length")
        return abi.mpsx_array_shape(self.pointer)[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __bool__(self):
        if self.size != 1:
            raise InvalidValueError(f"an array of shape {self.shape} is neither true nor false")
        return bool(self.item())

    def __int__(self):
        number = self.item()
        with own_errors("int"):
            return int(number)

    def __float__(self):
        return float(self.item())

    def __complex__(self):
        return complex(self.item())

    def __index__(self):
        if self.ndim != 0 or not self.dtype._is_integer:
            raise InvalidTypeError(
                f"an array is an integer only with rank 0 and an integer dtype, and this one is "
                f"{self.dtype} of shape {self.shape}")
        return self.item()

    def __format__(self, specification, /):
        if self.ndim == 0:
            return format(self.item(), specification)
        if specification:
            raise InvalidTypeError(f"an array of shape {self.shape} takes no format specification")
        return str(self)

    def __bytes__(self):
        # Without this, bytes() would take an integer of rank 0 for a count of zeros.
        if self.dtype.bits == 4:
            raise SharingError(f"{self.dtype} elements have no bytes; use view(mpsx.uint8)")
        return self.numpy().tobytes()

    def item(self):
        """The only element, as a Python bool, int or float."""
        if self.size != 1:
            raise InvalidValueError(f"an array of shape {self.shape} is not one number")
        return self.reshape(()).tolist()

    def tolist(self):
        """The values as Python numbers, in nested lists unless the rank is 0."""
        values = self.numpy()
        return (values.astype(np.float32) if self.dtype is bfloat16 else values).tolist()

    def __contains__(self, value):
        matches = self == value
        return isinstance(matches, NDArray) and bool(matches.any())

    def __array_namespace__(self, /, *, api_version=None):
        """`mpsx`, which is a namespace of the Array API standard."""
        if api_version not in API_VERSIONS:
            raise InvalidValueError(
                f"mpsx follows the Array API standard up to 2024.12, not {api_version!r}")
        return callbacks.namespace

    def __array_ufunc__(self, ufunc, method, /, *inputs, **options):
        return callbacks.apply_ufunc(ufunc, method, inputs, options)

    def numpy(self, copy=True):
        """The values as a NumPy array, once committed work on them is done.

        It is a snapshot; with `copy=False` it shares the memory or raises. 4-bit elements come
        back as int8 or uint8. It raises if an uncommitted command buffer is to write the array.
        """
        pointer = own_pointer(self)
        if arguments.flag(copy, "copy"):
            try:
                values = np.empty(self.shape, self.dtype._unpacked)
            except MemoryError as error:
                raise OutOfMemoryError(str(error)) from None
            transfer(pointer, values, True)
            return values
        check(abi.mpsx_array_check_written(pointer))
        if self.dtype is bfloat16:
            return np.asarray(memoryview(self.view(uint16))).view(bfloat16.dtype)
        return np.asarray(memoryview(self))

    def write(self, values):
        """Overwrites the elements, once committed work on them is done.

        `values` are broadcast and converted as by NumPy's `a[...] = values`.
        """
        if isinstance(values, NDArray):
            if abi.mpsx_is_tracing() and values.device is self.device:
                return callbacks.set_items(self, ..., values)
            values = values.numpy()
        if abi.mpsx_is_tracing():
            copied.note(values)
        transfer(own_pointer(self), host.stage(values, self.dtype, self.shape), False)

    def __array__(self, dtype=None, copy=None):
        with cython.critical_section(self):
            error, self.hidden_error = self.hidden_error, None
        if error is not None:
            raise error
        can_share = self.device.shares_host_memory and self.dtype.bits > 4
        is_snapshot = not can_share if copy is None else bool(copy)
        values = self.numpy(is_snapshot)
        if dtype is not None and values.dtype != dtype:
            if copy is False:
                raise SharingError(f"{self.dtype} cannot become {dtype} without a copy")
            return values.astype(dtype)
        if is_snapshot and not copy:
            values.flags.writeable = False  # a write would never reach the array
        return values

    def __getbuffer__(self, Py_buffer *view, int flags):
        pointer = own_pointer(self)
        require_host_memory(self)
        # The consumer may copy the values at once, so they must be written by now.
        check(abi.mpsx_array_check_written(pointer))
        # NumPy drops an error from here and tries __array__, which must still report a failed run.
        error = None
        try:
            synchronize(pointer)
        except BaseException as caught:
            error = caught
        with cython.critical_section(self):
            self.hidden_error = None if error is None else type(error)(*error.args)
        if error is not None:
            raise error
        fill_buffer(view, pointer, flags)
        view.obj = self

    def __releasebuffer__(self, Py_buffer *view):
        release_buffer(view)

    def __dlpack_device__(self):
        """DLPack's type and number for the memory. Metal's counts as the host's."""
        device = self.device
        return (dlpack.CPU, 0) if device.shares_host_memory else (dlpack.CUDA, device.index)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=..., copy=...):
        """A DLPack capsule. The host, or on CUDA `stream`, first waits for committed work.

        torch aborts on a view with negative strides. So such a view is shared only with a consumer
        that passes None for `dl_device` or `copy`, as NumPy does and torch never does. Any other
        consumer gets a copy, or an error if it forbids one.
        """
        cdef NDArray array = self
        place = self.__dlpack_device__()
        check(abi.mpsx_array_check_written(self.pointer))
        must_copy = dl_device is not None and copy is not None and is_reversed(self)
        dl_device = None if dl_device is ... else dl_device
        copy = None if copy is ... or copy is None else arguments.flag(copy, "copy")
        if must_copy and copy is False:
            raise SharingError("not every DLPack consumer can share a reversed view; allow a copy")
        if dl_device is not None and arguments.lengths(dl_device, "dl_device") != place:
            if copy is False or tuple(dl_device) != (dlpack.CPU, 0):
                raise SharingError(f"cannot export from {self.device} to device {dl_device}")
            array = allocate_like(self, self.dtype, as_device("cpu"))
            array.write(self)
            place = array.__dlpack_device__()
        elif copy or must_copy:
            array = convert(self, self.dtype)
        order_consumer(array.pointer, place, stream)
        return export_capsule(array.pointer, place, max_version, array is not self)

    @property
    def __cuda_array_interface__(self):
        """Version 3 of the CUDA array interface, for arrays on CUDA, once their work is done."""
        dtype = self.dtype
        if self.device.kind != "cuda" or dtype.bits == 4:
            raise AttributeError(f"no __cuda_array_interface__ for {dtype} on {self.device}")
        if is_reversed(self):
            raise SharingError(
                "not every consumer of __cuda_array_interface__ can share a reversed view; "
                "use from_dlpack")
        check(abi.mpsx_array_check_written(self.pointer))
        synchronize(self.pointer)  # since torch ignores the stream
        order_stream(self.pointer, dlpack.LEGACY_STREAM)  # which marks the memory as exported
        address = <uintptr_t>abi.mpsx_array_data(self.pointer) if self.size else 0
        return {
            "version": 3,
            "data": (address, abi.mpsx_array_is_read_only(self.pointer)),
            "typestr": dtype.dtype.str,
            "shape": self.shape,
            "strides": tuple([abs(stride) * dtype.bits // 8 for stride in self.strides]),
            "stream": dlpack.LEGACY_STREAM,
        }

    def __copy__(self):
        return convert(self, self.dtype)

    def __deepcopy__(self, memo):
        return convert(self, self.dtype)

    def __repr__(self):
        if self.pointer == NULL:
            return object.__repr__(self)
        return callbacks.show_array(self)

    def __reduce_ex__(self, protocol, /):
        return callbacks.pickle_array(self, protocol)
