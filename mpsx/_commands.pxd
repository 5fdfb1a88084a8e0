cimport cython

from mpsx._abi cimport mpsx_command_buffer, mpsx_queue


@cython.no_gc
cdef class CommandBuffer:
    cdef mpsx_command_buffer *pointer
    cdef object owning_device
    cdef bint outcome_seen
    cdef object __weakref__


cdef CommandBuffer new_command_buffer(object device, mpsx_queue *queue)
