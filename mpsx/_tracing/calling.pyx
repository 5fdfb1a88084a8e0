"""The compiled part of mpsx.compile: traces, and the calls and encodes that repeat one."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, intptr_t
from libc.string cimport memcmp, memcpy

from mpsx cimport abi
from mpsx._arrays.ndarray cimport NDArray, allocate, array_pointer
from mpsx._native.commands cimport CommandBuffer, buffer_pointer
from mpsx._native.device cimport device_at
from mpsx._native.library cimport check

from mpsx._base import arguments
from mpsx._base.errors import InvalidValueError, OutOfMemoryError
from mpsx._tracing import trees

cdef enum:
    MOST_WORDS = 3 + 2 * abi.MPSX_MAX_RANK
    FEW_ARRAYS = 16


cdef inline Py_ssize_t describe(int64_t *words, abi.mpsx_array *array) noexcept:
    """Writes what a trace depends on, and returns its size in bytes."""
    cdef int32_t rank = abi.mpsx_array_rank(array)
    cdef const int64_t *shape = abi.mpsx_array_shape(array)
    cdef const int64_t *strides = abi.mpsx_array_strides(array)
    words[0], words[1] = <intptr_t>abi.mpsx_array_device(array), abi.mpsx_array_dtype(array)
    words[2] = rank
    for axis in range(rank):
        words[3 + 2 * axis] = shape[axis]
        words[4 + 2 * axis] = strides[axis] if shape[axis] > 1 else 0
    return (3 + 2 * rank) * sizeof(int64_t)


def signature_of(arrays):
    """The device, dtype, shape and strides of each array."""
    cdef int64_t words[MOST_WORDS]
    return b"".join(
        [(<char *>words)[:describe(words, array_pointer(x, "an argument"))] for x in arrays])


cdef inline bint fits(Trace trace, tuple given):
    """Whether these are NDArrays with the trace's signature."""
    cdef int64_t words[MOST_WORDS]
    cdef const char *expected = trace.signature
    cdef Py_ssize_t size, left = len(trace.signature)
    for value in given:
        if not isinstance(value, NDArray) or (<NDArray>value).pointer == NULL:
            return False
        size = describe(words, (<NDArray>value).pointer)
        if size > left or memcmp(words, expected, size) != 0:
            return False
        expected, left = expected + size, left - size
    return left == 0


cdef abi.mpsx_array **gather(abi.mpsx_array **few, arrays) except NULL:
    """The arrays' handles, in `few` if they fit. The caller frees any other list."""
    cdef Py_ssize_t index = 0
    for array in arrays:
        array_pointer(array, "each array")
    cdef abi.mpsx_array **handles = few
    if len(arrays) > FEW_ARRAYS:
        handles = <abi.mpsx_array **>PyMem_Malloc(len(arrays) * sizeof(abi.mpsx_array *))
        if handles == NULL:
            raise OutOfMemoryError(f"no memory to list {len(arrays)} arrays")
    for array in arrays:
        handles[index] = (<NDArray>array).pointer
        index += 1
    return handles


def begin_trace(arrays):
    """Starts this thread's trace, and returns a placeholder for each array."""
    cdef NDArray placeholder
    placeholders = []
    check(abi.mpsx_trace_begin())
    try:
        for array in arrays:
            placeholder = NDArray.__new__(NDArray)
            like = array_pointer(array, "an argument")
            check(abi.mpsx_trace_add_argument(like, &placeholder.pointer))
            placeholders.append(placeholder)
    except BaseException:
        abi.mpsx_trace_discard()
        raise
    return placeholders


def discard_trace():
    abi.mpsx_trace_discard()


def end_trace(tuple given, tuple results, structure, str label, Trace sibling):
    """`given` are the arrays that the trace began with. There is at least one result."""
    cdef abi.mpsx_array *few[FEW_ARRAYS]
    cdef Trace trace = Trace.__new__(Trace)
    trace.results = <abi.mpsx_descriptor *>PyMem_Malloc(len(results) * sizeof(abi.mpsx_descriptor))
    if trace.results == NULL:
        raise OutOfMemoryError(f"no memory to describe {len(results)} results")
    handles = gather(few, results)
    try:
        check(abi.mpsx_trace_end(
            handles, len(results), NULL if sibling is None else sibling.pointer, &trace.pointer))
        for index in range(len(results)):
            result = &trace.results[index]
            result.dtype = abi.mpsx_array_dtype(handles[index])
            result.rank = abi.mpsx_array_rank(handles[index])
            memcpy(
                result.shape, abi.mpsx_array_shape(handles[index]), result.rank * sizeof(int64_t))
        trace.device = device_at(abi.mpsx_array_device(handles[0]))
    finally:
        if handles != few:
            PyMem_Free(handles)
    check(abi.mpsx_kernel_set_label(trace.pointer, label.encode()))
    trace.argument_count, trace.result_count = len(given), len(results)
    trace.signature, trace.structure = signature_of(given), structure
    trace.has_one_result = structure is trees.ARRAY
    return trace


cdef list new_results(Trace trace):
    return [
        allocate(trace.device.pointer, &trace.results[index]) for index in range(trace.result_count)
    ]


cdef object run(Trace trace, tuple given):
    cdef abi.mpsx_array *few[FEW_ARRAYS]
    cdef list results = None
    cdef NDArray last
    if trace.has_one_result:
        last = NDArray.__new__(NDArray)
    else:
        results = new_results(trace)
        last = results[-1]
        given += tuple(results[:-1])
    cdef int32_t count = len(given)
    handles = gather(few, given)
    with nogil:
        status = abi.mpsx_run(trace.device.pointer, trace.pointer, handles, count, &last.pointer)
    if handles != few:
        PyMem_Free(handles)
    check(status)
    return last if trace.has_one_result else trees.rebuild(trace.structure, iter(results))


cdef list destinations(Trace trace, out):
    if out is None:
        return new_results(trace)
    results = []
    if trees.flatten(out, results, is_result=True) != trace.structure:
        raise InvalidValueError("out must have the structure of the function's result")
    return results or new_results(trace)


cdef object encode(Trace trace, cb, tuple given, out):
    cdef abi.mpsx_array *few[FEW_ARRAYS]
    if not isinstance(cb, CommandBuffer):
        raise arguments.wrong_type(cb, "the first argument", "a CommandBuffer")
    buffer = buffer_pointer(cb)
    last = out
    if not (trace.has_one_result and isinstance(out, NDArray)):
        results = destinations(trace, out)
        last = results[-1]
        given += tuple(results[:-1])
        if out is None:
            out = trees.rebuild(trace.structure, iter(results))
    destination = array_pointer(last, "out")
    handles = gather(few, given)
    status = abi.mpsx_encode(buffer, trace.pointer, handles, len(given), destination)
    if handles != few:
        PyMem_Free(handles)
    check(status)
    return out


@cython.final
cdef class Trace:
    """A function's kernel for one signature of its arrays, and one set of its other arguments."""

    def __init__(self, *args, **kwargs):
        raise InvalidValueError("a Trace comes from end_trace")

    def __dealloc__(self):
        with nogil:
            abi.mpsx_kernel_release(self.pointer)
        PyMem_Free(self.results)

    def writes(self, int32_t argument):
        """Whether it writes to that one of its arrays."""
        return abi.mpsx_kernel_writes_source(self.pointer, argument)


cdef Trace latest_trace(Caller caller):
    with cython.critical_section(caller):
        return caller.latest


cdef inline Trace repeated_trace(Caller caller, tuple given, dict named):
    """The trace of the last call, if that and this have the same positional NDArrays alone."""
    with cython.critical_section(caller):
        trace = caller.latest_plain
    if trace is None or named or not fits(trace, given) or abi.mpsx_is_tracing():
        return None
    return trace


cdef class Caller:
    """Calls and encodes. Its subclass finds the trace for arguments that are not the last ones."""

    def __call__(self, *args, **kwargs):
        """Runs now, after committed work on its arrays. The results are new arrays."""
        trace = repeated_trace(self, args, kwargs)
        if trace is not None:
            return run(trace, args)
        if abi.mpsx_is_tracing():
            return self._inline(args, kwargs)
        trace, given = self._find_trace(args, kwargs, None)
        return run(trace, given)

    def encode(self, cb, /, *args, out=None, **kwargs):
        """Appends one command to the command buffer, and returns `out` or new arrays.

        The arrays among the arguments are NDArrays, and `out` has the structure of the result.
        """
        trace = repeated_trace(self, args, kwargs)
        if trace is None:
            trace, args = self._find_trace(args, kwargs, cb)
        return encode(trace, cb, args, out)

    def _use(self, Trace trace not None, bint is_plain):
        """Makes it the latest. It `is_plain` if its arguments are all positional arrays."""
        with cython.critical_section(self):
            self.latest, self.latest_plain = trace, trace if is_plain else None

    @property
    def _latest(self):
        return latest_trace(self)
