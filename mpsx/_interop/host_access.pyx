"""Waits for the work on an array, and copies its elements to and from NumPy."""

cimport cpython.buffer as buffers
from libc.stdint cimport int64_t

from mpsx cimport abi
from mpsx._native.library cimport check


cdef int synchronize(mpsx_array *array) except -1:
    with nogil:
        status = abi.mpsx_array_synchronize(array)
    return check(status)


cdef int order_stream(mpsx_array *array, uintptr_t stream) except -1:
    with nogil:
        status = abi.mpsx_array_export(array, <void *>stream)
    return check(status)


cdef bint overlaps(mpsx_array *array, const char *start, Py_ssize_t size) noexcept:
    """Whether those host bytes may lie among the array's."""
    cdef int64_t itemsize = (abi.mpsx_dtype_bits(abi.mpsx_array_dtype(array)) + 7) // 8
    cdef int64_t low = 0, high = itemsize, reach
    for axis in range(abi.mpsx_array_rank(array)):
        reach = (abi.mpsx_array_shape(array)[axis] - 1) * abi.mpsx_array_strides(array)[axis]
        low += min(reach, 0) * itemsize
        high += max(reach, 0) * itemsize
    cdef int64_t offset = <uintptr_t>start - <uintptr_t>abi.mpsx_array_data(array)
    return offset < high and offset + size > low


cdef int transfer(mpsx_array *array, values, bint to_host) except -1:
    """Copies between the array and a NumPy array in C order."""
    cdef Py_buffer view
    # Asking for no format lets NumPy export bfloat16 too.
    buffers.PyObject_GetBuffer(values, &view, buffers.PyBUF_SIMPLE)
    try:
        if not to_host and view.len and overlaps(array, <const char *>view.buf, view.len):
            return transfer(array, values.copy(), to_host)
        with nogil:
            if to_host:
                status = abi.mpsx_array_read(array, view.buf, view.len)
            else:
                status = abi.mpsx_array_write(array, view.buf, view.len)
        return check(status)
    finally:
        buffers.PyBuffer_Release(&view)
