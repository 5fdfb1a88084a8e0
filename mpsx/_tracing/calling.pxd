from mpsx cimport abi
from mpsx._native.device cimport Device


cdef class Trace:
    cdef abi.mpsx_kernel *pointer
    cdef abi.mpsx_descriptor *results
    cdef Py_ssize_t result_count
    cdef bint has_one_result
    cdef readonly Device device
    cdef readonly object structure
    cdef readonly bytes signature
    # The positional arguments, as trees.pattern_of gives them; or None if all are arrays.
    cdef public tuple pattern
    cdef public bint is_stale  # a kernel that it used has other parameters now
    cdef object __weakref__


cdef class Caller:
    cdef Trace latest
    cdef Trace latest_plain
    cdef bint takes_numpy
    cdef dict __dict__
    cdef object __weakref__


cdef Trace latest_trace(Caller caller)
