cimport cython
from libc.stdint cimport int32_t, int64_t

from mpsx._arrays.operators cimport Operators
from mpsx.abi cimport mpsx_array, mpsx_descriptor, mpsx_device


@cython.no_gc
cdef class NDArray(Operators):
    cdef mpsx_array *pointer
    cdef object hidden_error
    cdef object __weakref__


cdef mpsx_array *array_pointer(object array, str name) except NULL
cdef NDArray allocate(mpsx_device *device, const mpsx_descriptor *descriptor)
cdef int32_t store_lengths(int64_t *lengths, object values) except -1
cdef tuple load_lengths(const int64_t *lengths, int32_t count)
