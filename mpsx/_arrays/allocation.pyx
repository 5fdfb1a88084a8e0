"""Makes NDArrays over new memory, and over memory that another object owns."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, int64_t, uintptr_t

from mpsx cimport abi
from mpsx._arrays.ndarray cimport NDArray, allocate, store_lengths
from mpsx._native.device cimport Device, as_device
from mpsx._native.library cimport check, release_owner

import numpy as np

from mpsx._base import arguments
from mpsx._base.dtypes import as_dtype, find_dtype
from mpsx._base.errors import InvalidValueError
from mpsx._base.generated_dtypes import float32

cdef type NUMPY_ARRAY = np.ndarray
cdef dict codes = {}


cdef int describe(abi.mpsx_descriptor *descriptor, shape, dtype) except -1:
    descriptor.dtype = as_dtype(dtype)._code
    descriptor.rank = store_lengths(descriptor.shape, arguments.shape(shape))
    return 0


def empty(shape, dtype=None, *, device=None):
    """A new array in C order, by default of float32, with whatever values its memory had."""
    cdef abi.mpsx_descriptor descriptor
    describe(&descriptor, shape, float32 if dtype is None else dtype)
    return allocate(as_device(device).pointer, &descriptor)


def zeros(shape, dtype=None, *, device=None):
    """A new array of zeros in C order, by default of float32."""
    cdef abi.mpsx_descriptor descriptor
    describe(&descriptor, shape, float32 if dtype is None else dtype)
    cdef Device target = as_device(device)
    cdef NDArray array = NDArray.__new__(NDArray)
    with nogil:
        status = abi.mpsx_array_zeros(target.pointer, &descriptor, &array.pointer)
    check(status)
    return array


cdef const int64_t *store_strides(int64_t *steps, strides, int32_t rank) except? NULL:
    if strides is None:
        return NULL
    if store_lengths(steps, arguments.lengths(strides, "strides")) != rank:
        raise InvalidValueError(f"strides {strides} do not match a shape of rank {rank}")
    return steps


def from_metal_buffer(handle, shape, dtype, *, strides=None, offset=0, device=None):
    """An array over the MTLBuffer at that address, which it retains.

    The buffer must have shared storage. The first element is `offset` bytes in, and `strides`
    count elements, with None for C order.
    """
    cdef abi.mpsx_descriptor descriptor
    cdef int64_t steps[abi.MPSX_MAX_RANK]
    cdef uintptr_t native = arguments.address(handle, "handle")
    cdef int64_t start = arguments.int64(offset, "offset")
    describe(&descriptor, shape, dtype)
    given_steps = store_strides(steps, strides, descriptor.rank)
    cdef Device target = as_device("metal" if device is None else device)
    cdef NDArray array = NDArray.__new__(NDArray)
    with nogil:
        status = abi.mpsx_array_wrap_native(
            target.pointer, &descriptor, <void *>native, start, given_steps, &array.pointer)
    check(status)
    return array


def wrap(device, dtype, shape, strides, uintptr_t address, bint read_only, owner):
    """An array over the memory at `address`, which lasts while `owner` is alive."""
    cdef abi.mpsx_descriptor descriptor
    cdef int64_t steps[abi.MPSX_MAX_RANK]
    describe(&descriptor, shape, dtype)
    cdef abi.mpsx_loan loan = abi.mpsx_loan(
        <void *>address, store_strides(steps, strides, descriptor.rank), read_only, release_owner,
        <void *>owner)
    cdef Device target = as_device(device)
    cdef NDArray array = NDArray.__new__(NDArray)
    with nogil:
        status = abi.mpsx_array_wrap(target.pointer, &descriptor, &loan, &array.pointer)
    check(status)
    Py_INCREF(owner)
    return array


cdef abi.mpsx_dtype code_of(native) except -1:
    """The dtype whose elements lie as those of NumPy's do, or 0."""
    code = codes.get(native)
    if code is None:
        dtype = find_dtype(native)
        if dtype is None or dtype.bits == 4 or not native.isnative:
            return 0
        code = codes[native] = dtype._code
    return code


cpdef NDArray try_to_share(values, Device device):
    """The quick way to share a plain NumPy array. It gives None if there is any hitch."""
    cdef abi.mpsx_descriptor descriptor
    cdef int64_t steps[abi.MPSX_MAX_RANK]
    cdef Py_buffer view
    cdef int axis
    if type(values) is not NUMPY_ARRAY or device is None or not device.shares_host_memory:
        return None
    descriptor.dtype = code_of(values.dtype)
    if descriptor.dtype == 0:
        return None
    PyObject_GetBuffer(values, &view, PyBUF_STRIDES)
    cdef bint fits = view.ndim <= abi.MPSX_MAX_RANK
    descriptor.rank = view.ndim
    for axis in range(view.ndim if fits else 0):
        descriptor.shape[axis], steps[axis] = view.shape[axis], view.strides[axis] // view.itemsize
        fits &= steps[axis] * view.itemsize == view.strides[axis]
    cdef abi.mpsx_loan loan = abi.mpsx_loan(
        view.buf, &steps[0], view.readonly, release_owner, <void *>values)
    PyBuffer_Release(&view)
    cdef NDArray array = NDArray.__new__(NDArray)
    if not fits or abi.mpsx_array_wrap(device.pointer, &descriptor, &loan, &array.pointer):
        return None
    Py_INCREF(values)
    return array
