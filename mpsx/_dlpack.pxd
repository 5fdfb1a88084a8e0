from mpsx.abi cimport mpsx_array


cdef object export_capsule(mpsx_array *array, tuple device, bint versioned, bint is_copy)
