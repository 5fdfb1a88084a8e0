from mpsx.abi cimport mpsx_array


cdef int fill_buffer(Py_buffer *view, mpsx_array *array, int flags) except -1
cdef void release_buffer(Py_buffer *view) noexcept
