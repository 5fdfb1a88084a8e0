from mpsx.abi cimport MPSX_OK, mpsx_status


cdef int fail(mpsx_status status) except -1
cdef str decode(const char *text)
cdef void release_owner(void *owner) noexcept nogil
cdef int refuse_uninitialized(object instance) except -1
cdef object unpicklable(object instance)


cdef inline int check(mpsx_status status) except -1:
    return 0 if status == MPSX_OK else fail(status)
