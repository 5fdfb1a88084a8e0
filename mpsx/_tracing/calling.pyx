"""The compiled part of mpsx.compile: traces, and the calls and encodes that repeat one."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t, int64_t, intptr_t
from libc.string cimport memcmp, memcpy

from mpsx cimport abi
from mpsx._arrays.allocation cimport try_to_share
from mpsx._arrays.ndarray cimport NDArray, allocate, array_pointer
from mpsx._native.commands cimport CommandBuffer, buffer_pointer
from mpsx._native.device cimport as_device, device_at
from mpsx._native.fast_calls cimport (
    METH_FASTCALL, METH_KEYWORDS, PyCFunction, PyMethodDef, add_method)
from mpsx._native.library cimport check

from mpsx._base import arguments
from mpsx._base.errors import InvalidValueError, OutOfMemoryError
from mpsx._tracing import trees

cdef object ARRAY = trees.ARRAY, WEAK = trees.Weak

cdef enum:
    MOST_WORDS = 3 + 2 * abi.MPSX_MAX_RANK
    FEW_ARRAYS = 16


cdef inline Py_ssize_t describe(int64_t *words, abi.mpsx_array *array) noexcept:
    """Writes what a trace depends on, and returns its size in bytes."""
    cdef int32_t axis, rank = abi.mpsx_array_rank(array)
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


cdef abi.mpsx_array **gather(abi.mpsx_array **few, tuple arrays) except NULL:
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
    trace.result_count = len(results)
    trace.signature, trace.structure = signature_of(given), structure
    trace.has_one_result = structure is ARRAY
    return trace


cdef list new_results(Trace trace):
    cdef Py_ssize_t index
    results = []
    for index in range(trace.result_count):
        results.append(allocate(trace.device.pointer, &trace.results[index]))
    return results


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


cdef inline bint is_same_value(a, b):
    if type(b) is WEAK:
        return a is not None and a is b()
    return a is b or (type(a) is type(b) and type(a) in (int, str, float) and a == b and a != 0)


cdef tuple arrays_among(tuple given, tuple pattern):
    """The arguments where the pattern has arrays, or None if any other is not the pattern's."""
    cdef Py_ssize_t index
    if len(given) != len(pattern):
        return None
    arrays = []
    for index in range(len(given)):
        if pattern[index] is ARRAY:
            arrays.append(given[index])
        elif not is_same_value(given[index], pattern[index]):
            return None
    return tuple(arrays)


cdef inline tuple repeated_arrays(Trace trace, tuple given, dict named):
    """The arrays among these arguments, if they are like those that the trace was made for."""
    if trace is None or trace.is_stale or named or abi.mpsx_is_tracing():
        return None
    if trace.pattern is not None:
        given = arrays_among(given, trace.pattern)
    return given if given is not None and fits(trace, given) else None


cdef inline Trace latest_plain_trace(Caller caller):
    with cython.critical_section(caller):
        return caller.latest_plain


cdef tuple shared(Caller caller, tuple given):
    """The arguments, with NDArrays over those NumPy arrays that are quick to share."""
    cdef Device device = caller._device
    for value in given:
        if device is None and isinstance(value, NDArray):
            device = value.device
    if device is None:
        device = as_device(None)
    arrays = []
    for value in given:
        array = try_to_share(value, device)
        arrays.append(value if array is None else array)
    return tuple(arrays)


cdef class Caller:
    """Calls and encodes. Its subclass finds the trace for arguments that are not the last ones."""

    def __call__(self, *args, **kwargs):
        """Runs now, after committed work on its arrays. The results are new arrays."""
        trace = latest_plain_trace(self)
        given = repeated_arrays(trace, args, kwargs)
        if given is None and self.takes_numpy:
            given = repeated_arrays(trace, shared(self, args), kwargs)
        if given is None:
            if abi.mpsx_is_tracing():
                return self._inline(args, kwargs)
            trace, given = self._find_trace(args, kwargs, None)
        return run(trace, given)

    def _use(self, Trace trace, bint is_plain, bint takes_numpy):
        """Makes it the latest. It `is_plain` if its arguments are positional and not nested."""
        self.takes_numpy = is_plain and takes_numpy
        with cython.critical_section(self):
            self.latest, self.latest_plain = trace, trace if is_plain else None

    @property
    def _latest(self):
        return latest_trace(self)


cdef object encode_method(Caller self, PyObject **given, Py_ssize_t count, PyObject *names):
    cdef Py_ssize_t index, name_count = 0 if names == NULL else len(<tuple>names)
    cdef dict kwargs = None
    if count == 0:
        raise arguments.wrong_type(None, "the first argument", "a CommandBuffer")
    cb, out = <object>given[0], None
    args = PyTuple_New(count - 1)
    for index in range(1, count):
        Py_INCREF(<object>given[index])
        PyTuple_SET_ITEM(args, index - 1, <object>given[index])
    for index in range(name_count):
        name, value = (<tuple>names)[index], <object>given[count + index]
        if <str>name == "out":
            out = value
        else:
            kwargs = {**(kwargs or {}), name: value}
    trace = latest_plain_trace(self)
    arrays = repeated_arrays(trace, args, kwargs)
    if arrays is None:
        trace, arrays = self._find_trace(args, kwargs or {}, cb)
    return encode(trace, cb, arrays, out)


# A `def` would build a dict on each call, so this is a fast call.
cdef PyMethodDef encode_definition = PyMethodDef(
    "encode", <PyCFunction>encode_method, METH_FASTCALL | METH_KEYWORDS,
    "encode($self, cb, /, *args, out=None, **kwargs)\n--\n\n"
    "Appends one command to the command buffer, and returns `out` or new arrays.\n\n"
    "The arrays among the arguments are NDArrays, and `out` has the structure of the result.")
add_method(Caller, &encode_definition)
