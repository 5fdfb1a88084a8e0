cimport cython


@cython.no_gc
cdef class Operators:
    pass
