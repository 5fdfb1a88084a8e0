cimport cython


@cython.no_gc
cdef class Operators:
    pass


ctypedef object (*Operate)(int function, object left, object right, object out)

# Replaces the call through `callbacks.operate`, which costs a tenth of a small sum.
cdef void use_for_operators(Operate function) noexcept
