"""Shows an array's memory through the buffer protocol."""

cimport cpython.buffer as buffers
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from mpsx cimport abi

from mpsx._base.dtypes import BY_CODE
from mpsx._base.errors import OutOfMemoryError, SharingError
from mpsx._base.generated_dtypes import bfloat16

# The struct module's code for each dtype that has one.
cdef dict FORMATS = {
    code: dtype.dtype.char.encode()
    for code, dtype in BY_CODE.items()
    if dtype.bits > 4 and dtype is not bfloat16
}


cdef inline bint asks(int flags, int request) noexcept:
    return flags & request == request


cdef char required_order(int flags) noexcept:
    """The order in which the consumer needs the elements to be contiguous, or 0 for none."""
    if not asks(flags, buffers.PyBUF_STRIDES) or asks(flags, buffers.PyBUF_C_CONTIGUOUS):
        return b"C"
    if asks(flags, buffers.PyBUF_F_CONTIGUOUS):
        return b"F"
    if asks(flags, buffers.PyBUF_ANY_CONTIGUOUS):
        return b"A"
    return 0


cdef int fill_buffer(Py_buffer *view, mpsx_array *array, int flags) except -1:
    """Sets all of `view` but its owner. The array must be in host memory."""
    dtype = abi.mpsx_array_dtype(array)
    cdef bytes format = FORMATS.get(dtype)
    if format is None:
        raise SharingError(f"the buffer protocol has no format for {BY_CODE[dtype]}; use numpy()")
    if asks(flags, buffers.PyBUF_WRITABLE) and abi.mpsx_array_is_read_only(array):
        raise SharingError("the array is read-only")

    cdef int rank = abi.mpsx_array_rank(array)
    layout = <Py_ssize_t *>PyMem_Malloc(2 * rank * sizeof(Py_ssize_t))
    if layout == NULL:
        raise OutOfMemoryError("no memory to export a buffer")
    view.itemsize = abi.mpsx_dtype_bits(dtype) // 8
    for axis in range(rank):
        layout[axis] = abi.mpsx_array_shape(array)[axis]
        layout[rank + axis] = abi.mpsx_array_strides(array)[axis] * view.itemsize
    view.len = abi.mpsx_array_size(array) * view.itemsize
    # An empty array may have no address, and a buffer must.
    view.buf = abi.mpsx_array_data(array) if view.len else <void *>layout
    view.readonly = abi.mpsx_array_is_read_only(array)
    view.format = <char *>format if asks(flags, buffers.PyBUF_FORMAT) else NULL
    view.ndim = rank
    view.shape = layout
    view.strides = layout + rank
    view.suboffsets = NULL
    view.internal = layout

    order = required_order(flags)
    if order and not buffers.PyBuffer_IsContiguous(view, order):
        release_buffer(view)
        raise SharingError("a contiguous buffer is needed, and this array is a strided view")
    if not asks(flags, buffers.PyBUF_STRIDES):
        view.strides = NULL
    if not asks(flags, buffers.PyBUF_ND):
        view.ndim = 1
        view.shape = NULL
    return 0


cdef void release_buffer(Py_buffer *view) noexcept:
    PyMem_Free(view.internal)
