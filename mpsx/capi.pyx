"""For Cython extensions to cimport: see capi.pxd. It has nothing for Python code."""

from mpsx cimport abi
from mpsx._arrays.ndarray cimport NDArray, array_pointer
from mpsx._kernels.encoding cimport Kernel, handle_on, state_pointer
from mpsx._native cimport library
from mpsx._native.commands cimport CommandBuffer, Program, buffer_pointer, program_pointer
from mpsx._native.device cimport CommandQueue, as_device, queue_pointer
from mpsx._tracing.calling cimport Caller, latest_trace

from mpsx._base import arguments, errors


cdef mpsx_device *device_handle(object device) except NULL:
    return as_device(device).pointer


cdef mpsx_queue *queue_handle(object queue) except NULL:
    return queue_pointer(arguments.instance_of(CommandQueue)(queue, "queue"))


cdef mpsx_command_buffer *command_buffer_handle(object command_buffer) except NULL:
    return buffer_pointer(arguments.instance_of(CommandBuffer)(command_buffer, "command_buffer"))


cdef mpsx_program *program_handle(object program) except NULL:
    return program_pointer(arguments.instance_of(Program)(program, "program"))


cdef mpsx_array *array_handle(object array) except NULL:
    return array_pointer(array, "array")


cdef mpsx_state *state_handle(object state) except NULL:
    return state_pointer(None, state)


cdef mpsx_kernel *retain_trace_handle(Caller function, object device) except NULL:
    trace = latest_trace(function)
    if trace is None or trace.device is not as_device(device):
        raise errors.MisuseError(
            f"call or encode {function!r} on {as_device(device)} first, since its kernel is for "
            "the shapes of its last arguments")
    abi.mpsx_kernel_retain(trace.pointer)
    return trace.pointer


cdef mpsx_kernel *retain_kernel_handle(object kernel, object device) except NULL:
    if isinstance(kernel, Caller):
        return retain_trace_handle(kernel, device)
    handle = handle_on(arguments.instance_of(Kernel)(kernel, "kernel"), as_device(device))
    abi.mpsx_kernel_retain(handle.pointer)
    return handle.pointer


cdef object array_from_handle(mpsx_array *array):
    if array == NULL:
        raise errors.InvalidValueError("array is NULL")
    cdef NDArray result = NDArray.__new__(NDArray)
    abi.mpsx_array_retain(array)
    result.pointer = array
    return result


cdef int check(mpsx_status status) except -1:
    return library.check(status)
