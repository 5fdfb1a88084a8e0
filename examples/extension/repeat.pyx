"""Encodes without the GIL, onto a command buffer that was made in Python."""

from mpsx cimport abi, capi


def encode_many(cb, kernel, a, b, out, int count):
    """Encodes `kernel(a, b)` into `out`, `count` times, and returns `out`."""
    cdef abi.mpsx_command_buffer *buffer = capi.command_buffer_handle(cb)
    cdef abi.mpsx_array *destination = capi.array_handle(out)
    cdef abi.mpsx_array *sources[2]
    sources[:] = [capi.array_handle(a), capi.array_handle(b)]
    cdef abi.mpsx_kernel *handle = capi.retain_kernel_handle(kernel, cb.device)
    cdef abi.mpsx_status status = abi.MPSX_OK
    try:
        with nogil:
            while count > 0 and status == abi.MPSX_OK:
                status = abi.mpsx_encode(buffer, handle, sources, 2, destination)
                count -= 1
        capi.check(status)
    finally:
        abi.mpsx_kernel_release(handle)
    return capi.array_from_handle(destination)
