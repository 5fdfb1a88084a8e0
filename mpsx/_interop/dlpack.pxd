from mpsx.abi cimport mpsx_array


cdef int order_consumer(mpsx_array *array, tuple device, object stream) except -1
cdef object export_capsule(mpsx_array *array, tuple device, object max_version, bint is_copy)
