from mpsx.abi cimport mpsx_kernel, mpsx_state


cdef class Handle:
    cdef mpsx_kernel *pointer
    cdef readonly dict parameters
    cdef readonly object device
    cdef readonly dict variants


cdef class Kernel:
    cdef Handle handle
    cdef object traces


cdef Handle handle_on(Kernel kernel, object device)
cdef mpsx_state *state_pointer(Kernel kernel, object state) except NULL
