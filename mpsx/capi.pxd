# From mpsx's Python objects to the handles of mpsx.abi, and back. These calls need the GIL.

from mpsx.abi cimport (
    mpsx_array,
    mpsx_command_buffer,
    mpsx_device,
    mpsx_kernel,
    mpsx_program,
    mpsx_queue,
    mpsx_state,
    mpsx_status,
)

# Each handle is borrowed, and is valid while its object lives.
cdef mpsx_device *device_handle(object device) except NULL
cdef mpsx_queue *queue_handle(object queue) except NULL
cdef mpsx_command_buffer *command_buffer_handle(object command_buffer) except NULL
cdef mpsx_program *program_handle(object program) except NULL
cdef mpsx_array *array_handle(object array) except NULL
cdef mpsx_state *state_handle(object state) except NULL

# The kernel with its present parameters, for use on that device. Writing a property replaces the
# object's handle, so this one is yours: call mpsx_kernel_release. A compiled function gives the
# kernel for its last arguments, which mpsx_trace_end describes.
cdef mpsx_kernel *retain_kernel_handle(object kernel, object device) except NULL

# An NDArray with a reference of its own to the array.
cdef object array_from_handle(mpsx_array *array)

# Raises the mpsx.Error for a status. Call it before this thread's next call into the library.
cdef int check(mpsx_status status) except -1
