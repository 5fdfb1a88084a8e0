from libc.stdint cimport uintptr_t

from mpsx.abi cimport mpsx_array


cdef int synchronize(mpsx_array *array) except -1
cdef int order_stream(mpsx_array *array, uintptr_t stream) except -1
cdef int transfer(mpsx_array *array, object values, bint to_host) except -1
