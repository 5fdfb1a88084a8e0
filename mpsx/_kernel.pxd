from mpsx._abi cimport mpsx_kernel


cdef class Handle:
    cdef mpsx_kernel *pointer
    cdef readonly dict parameters
    cdef readonly object device
    cdef readonly dict variants
