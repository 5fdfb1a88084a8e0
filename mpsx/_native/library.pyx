"""Ties libmpsx to Python: raises its errors, lets Ctrl-C end waits, releases shared memory."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_XDECREF, PyObject
from libc.stdint cimport int32_t

from mpsx cimport abi

import os

from mpsx._base import arguments, errors

cdef extern from "Python.h":
    bint interpreter_is_alive "Py_IsInitialized"() nogil

cdef dict ERRORS = {
    abi.MPSX_ERROR_VALUE: errors.InvalidValueError,
    abi.MPSX_ERROR_TYPE: errors.InvalidTypeError,
    abi.MPSX_ERROR_INDEX: errors.OutOfRangeError,
    abi.MPSX_ERROR_BUFFER: errors.SharingError,
    abi.MPSX_ERROR_MEMORY: errors.OutOfMemoryError,
    abi.MPSX_ERROR_MISUSE: errors.MisuseError,
    abi.MPSX_ERROR_DEVICE: errors.DeviceError,
    abi.MPSX_ERROR_DEVICE_LOST: errors.DeviceLostError,
    abi.MPSX_ERROR_UNAVAILABLE: errors.UnavailableError,
    abi.MPSX_ERROR_COMPILE: errors.CompileError,
}

# What a signal handler raised during a wait. Handlers run on the main thread alone.
cdef list interruptions = []


cdef int fail(mpsx_status status) except -1:
    if status == abi.MPSX_ERROR_INTERRUPTED and interruptions:
        raise interruptions.pop()
    message = decode(abi.mpsx_last_error())
    raise ERRORS.get(status, errors.DeviceError)(message)


cdef str decode(const char *text):
    return None if text == NULL else text.decode("utf-8", "replace")


cdef int refuse_uninitialized(object instance) except -1:
    raise errors.MisuseError(f"this {type(instance).__name__} was never initialized")


cdef object unpicklable(object instance):
    return errors.InvalidTypeError(f"a {type(instance).__name__} cannot be copied or pickled")


cdef void release_owner(void *owner) noexcept nogil:
    # Asking a finalizing interpreter for the GIL would end or hang this thread.
    if interpreter_is_alive():
        with gil:
            Py_XDECREF(<PyObject *>owner)


cdef bint signal_handler_raised() noexcept:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        interruptions[:] = [error]
        return True
    return False


cdef abi.c_bool should_stop_waiting() noexcept nogil:
    if not interpreter_is_alive():
        return False
    with gil:
        return signal_handler_raised()


abi.mpsx_set_wait_hook(should_stop_waiting)


def set_num_threads(n):
    """Sets how many threads the CPU device uses."""
    cdef int32_t count = arguments.int32(n, "the number of threads")
    with nogil:
        status = abi.mpsx_set_num_threads(count)
    check(status)


def get_num_threads():
    """How many threads the CPU device uses: by default MPSX_NUM_THREADS, or one for each core."""
    cdef int32_t count
    with nogil:
        status = abi.mpsx_get_num_threads(&count)
    check(status)
    return count


def abi_version():
    """The version of the loaded library's C ABI."""
    return abi.mpsx_abi_version()


def cache_directory():
    """Where compiled kernels and check records are kept, or None. It may not exist yet."""
    cdef const char *path = abi.mpsx_cache_directory()
    return None if path == NULL else os.fsdecode(path)


def promote(abi.mpsx_dtype a, abi.mpsx_dtype b):
    """The code of the dtype that two promote to, or 0."""
    return abi.mpsx_dtype_promote(a, b)


def is_tracing():
    """Whether this thread is tracing a compiled function."""
    return abi.mpsx_is_tracing()
