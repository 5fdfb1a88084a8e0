cimport cython

from mpsx.abi cimport mpsx_command_buffer, mpsx_program, mpsx_queue


@cython.no_gc
cdef class CommandBuffer:
    cdef mpsx_command_buffer *pointer
    cdef object owning_device
    cdef bint outcome_seen
    cdef object __weakref__


@cython.no_gc
cdef class Program:
    cdef mpsx_program *pointer
    cdef object owning_device
    cdef object __weakref__


cdef CommandBuffer new_command_buffer(object device, mpsx_queue *queue)
cdef mpsx_command_buffer *buffer_pointer(CommandBuffer buffer) except NULL
cdef mpsx_program *program_pointer(Program program) except NULL
