"""The compiled part of every kernel: the encode path, and gradient states."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t

from mpsx cimport abi
from mpsx._arrays.ndarray cimport NDArray, allocate, array_pointer, load_lengths
from mpsx._native.commands cimport CommandBuffer
from mpsx._native.device cimport Device
from mpsx._native.fast_calls cimport (
    METH_FASTCALL, METH_KEYWORDS, PyCFunction, PyMethodDef, add_method)
from mpsx._native.library cimport check, refuse_uninitialized, unpicklable

import sys
import threading
import weakref

from mpsx._base import arguments
from mpsx._base.dtypes import BY_CODE
from mpsx._base.errors import InvalidTypeError, InvalidValueError

cdef extern from "Python.h":
    Py_ssize_t PyTuple_GET_SIZE(PyObject *)
    PyObject *PyTuple_GET_ITEM(PyObject *, Py_ssize_t)
    PyObject **PySequence_Fast_ITEMS(tuple)
    PyObject *Py_None
    PyObject *Py_False

cdef object OUT = sys.intern("out")
# For each thread that is tracing, the kernels that it has used, by their ids.
cdef dict kernels_in_traces = {}


cdef class Handle:
    """A kernel of libmpsx, which never changes, with the parameters that made it.

    The pointer is NULL while the device is unknown; `variants` then has a handle for each one.
    """

    def __dealloc__(self):
        abi.mpsx_kernel_release(self.pointer)

    def bind(self, dict parameters not None, device):
        """Sets the parameters and the device. Call it before giving the handle to a Kernel."""
        label = parameters["label"]
        if label is not None and self.pointer != NULL:
            check(abi.mpsx_kernel_set_label(self.pointer, label.encode()))
        self.parameters = parameters
        self.device = device
        self.variants = {}
        return self


cdef class GradientState:
    """What a gradient kernel needs of a forward pass: parameters and shapes, never values.

    It comes from a kernel's `result_state` or `encode_with_state`.
    """

    cdef abi.mpsx_state *pointer
    cdef str kernel_name
    cdef readonly bint temporary
    """Whether it serves one command buffer alone, or the Program compiled from that."""

    def __init__(self, *args, **kwargs):
        raise InvalidTypeError("get a state from a kernel's result_state or encode_with_state")

    def __dealloc__(self):
        abi.mpsx_state_release(self.pointer)

    def __reduce__(self):
        raise unpicklable(self)

    def __repr__(self):
        suffix = ", temporary" if self.temporary else ""
        return f"<mpsx.{type(self).__name__} of {self.kernel_name}{suffix}>"


cdef class GatherGradientState(GradientState):
    """The state of a Gather."""


cdef struct Sources:
    abi.mpsx_array *arrays[abi.MPSX_MAX_SOURCES]
    int32_t count


cdef class Kernel:
    """Holds the current Handle, which is swapped whole when a parameter changes."""

    @property
    def _handle(self):
        return current_handle(self)

    def _swap_handle(self, Handle new not None, Handle expected):
        """Installs `new` if the handle is still `expected`, or always if that is None."""
        traces = None
        with cython.critical_section(self):
            previous = self.handle
            swaps = expected is None or previous is expected
            if swaps:
                self.handle = new
                traces, self.traces = self.traces, None
        for trace in traces or ():
            trace.is_stale = True
        return swaps

    def _serve(self, trace):
        """Has a change of parameters make the trace stale."""
        traces = weakref.WeakSet()
        with cython.critical_section(self):
            traces = self.traces = traces if self.traces is None else self.traces
        traces.add(trace)

    def _describe(self, device, tuple sources not None, state):
        """The shape and dtype of the result."""
        cdef Sources gathered
        cdef abi.mpsx_descriptor result
        handle = handle_on(self, device)
        gather_sources(&gathered, self, PySequence_Fast_ITEMS(sources), len(sources))
        check(abi.mpsx_kernel_describe_result(
            handle.pointer, gathered.arrays, gathered.count,
            NULL if state is None else state_pointer(self, state), &result))
        return load_lengths(result.shape, result.rank), BY_CODE[result.dtype]


cdef class ForwardKernel(Kernel):
    """Has the `encode` of kernels that are not gradients."""

    def encode_with_state(self, cb, /, *sources, temporary=False):
        """Encodes into a new array, and returns it with the state that a gradient kernel needs.

        A temporary state serves only `cb`, or the Program compiled from it.
        """
        cdef Sources gathered
        buffer = as_command_buffer(self, <PyObject *>cb)
        handle = handle_on(self, buffer.owning_device)
        gather_sources(&gathered, self, PySequence_Fast_ITEMS(sources), len(sources))
        is_temporary = arguments.flag(temporary, "temporary")
        state = new_state(self, handle, &gathered, buffer.pointer if is_temporary else NULL)
        out = new_result(handle, buffer, &gathered, NULL)
        check(abi.mpsx_encode_with_state(
            buffer.pointer, handle.pointer, gathered.arrays, gathered.count, out.pointer,
            state.pointer))
        return out, state

    def _run(self, Device device not None, tuple sources not None, NDArray out):
        cdef Sources gathered
        handle = handle_on(self, device)
        gather_sources(&gathered, self, PySequence_Fast_ITEMS(sources), len(sources))
        if out is None:
            out = NDArray.__new__(NDArray)
        else:
            named_array(self, <PyObject *>out, "out")
        with nogil:
            status = abi.mpsx_run(
                device.pointer, handle.pointer, gathered.arrays, gathered.count, &out.pointer)
        check(status)
        return out

    def _new_state(self, device, tuple sources not None):
        cdef Sources gathered
        handle = handle_on(self, device)
        gather_sources(&gathered, self, PySequence_Fast_ITEMS(sources), len(sources))
        return new_state(self, handle, &gathered, NULL)


cdef class GradientKernel(Kernel):
    """Has the `encode` of gradient kernels."""


cdef inline Handle current_handle(Kernel kernel):
    with cython.critical_section(kernel):
        handle = kernel.handle
    if handle is None:
        refuse_uninitialized(kernel)
    return handle


def start_noting_kernels():
    kernels_in_traces[threading.get_ident()] = weakref.WeakValueDictionary()


def stop_noting_kernels():
    """The kernels that this thread has used since it started to note them, and that still live."""
    return list(kernels_in_traces.pop(threading.get_ident()).values())


cdef int note_use(Kernel kernel) except -1:
    kernels_in_traces.get(threading.get_ident(), {})[id(kernel)] = kernel
    return 0


cdef Handle handle_on(Kernel kernel, object device):
    if len(kernels_in_traces) > 0:
        note_use(kernel)
    handle = current_handle(kernel)
    if handle.pointer != NULL and (handle.device is None or handle.device is device):
        return handle
    return handle.variants.get(device) or kernel._handle_on(device)


cdef str place(Kernel kernel, str argument):
    return f"{type(kernel).__name__}: {argument}"


cdef inline CommandBuffer as_command_buffer(Kernel kernel, PyObject *argument):
    if not isinstance(<object>argument, CommandBuffer):
        name = place(kernel, "the first argument")
        raise arguments.wrong_type(<object>argument, name, "a CommandBuffer")
    if (<CommandBuffer>argument).pointer == NULL:
        refuse_uninitialized(<object>argument)
    return <CommandBuffer>argument


cdef inline abi.mpsx_array *pointer_if_array(PyObject *argument) noexcept:
    return (<NDArray>argument).pointer if isinstance(<object>argument, NDArray) else NULL


cdef inline int gather_sources(
    Sources *sources, Kernel kernel, PyObject **passed, Py_ssize_t count
) except -1:
    if count > abi.MPSX_MAX_SOURCES:
        raise InvalidTypeError(
            place(kernel, f"{count} sources are past the limit of {abi.MPSX_MAX_SOURCES}"))
    for index in range(count):
        sources.arrays[index] = pointer_if_array(passed[index])
        if sources.arrays[index] == NULL:
            array_pointer(<object>passed[index], place(kernel, f"source {index}"))
    sources.count = count
    return 0


cdef inline abi.mpsx_array *named_array(Kernel kernel, PyObject *argument, str name) except NULL:
    pointer = pointer_if_array(argument)
    return pointer if pointer != NULL else array_pointer(<object>argument, place(kernel, name))


cdef mpsx_state *state_pointer(Kernel kernel, object state) except NULL:
    if not isinstance(state, GradientState):
        name = "state" if kernel is None else place(kernel, "state")
        raise arguments.wrong_type(state, name, "a GradientState")
    if (<GradientState>state).pointer == NULL:
        refuse_uninitialized(state)
    return (<GradientState>state).pointer


cdef NDArray new_result(
    Handle handle, CommandBuffer buffer, Sources *sources, abi.mpsx_state *state
):
    cdef abi.mpsx_descriptor result
    check(abi.mpsx_kernel_describe_result(
        handle.pointer, sources.arrays, sources.count, state, &result))
    return allocate(abi.mpsx_command_buffer_device(buffer.pointer), &result)


cdef GradientState new_state(
    Kernel kernel, Handle handle, Sources *sources, abi.mpsx_command_buffer *temporary_on
):
    cdef GradientState state = kernel._state_class.__new__(kernel._state_class)
    check(abi.mpsx_state_create(
        handle.pointer, sources.arrays, sources.count, temporary_on, &state.pointer))
    state.kernel_name = type(kernel).__name__
    state.temporary = temporary_on != NULL
    return state


cdef struct Keywords:
    PyObject *out
    PyObject *state
    PyObject *gradient
    PyObject *accumulate


cdef inline int read_keywords(
    Keywords *keywords, Kernel kernel, PyObject **values, PyObject *names, bint for_gradient
) except -1:
    keywords.out = keywords.state = keywords.gradient = Py_None
    keywords.accumulate = Py_False
    for index in range(PyTuple_GET_SIZE(names) if names != NULL else 0):
        name = PyTuple_GET_ITEM(names, index)
        if name == <PyObject *>OUT or <str>name == "out":
            keywords.out = values[index]
        elif <str>name == "state":
            keywords.state = values[index]
        elif for_gradient and <str>name == "gradient":
            keywords.gradient = values[index]
        elif for_gradient and <str>name == "accumulate":
            keywords.accumulate = values[index]
        else:
            raise InvalidTypeError(place(kernel, f"encode has no keyword {<str>name!r}"))
    return 0


cdef object encode_forward(Kernel kernel, PyObject **passed, Py_ssize_t count, PyObject *names):
    cdef Keywords keywords
    cdef Sources sources
    read_keywords(&keywords, kernel, passed + count, names, False)
    buffer = as_command_buffer(kernel, passed[0] if count else Py_None)
    handle = handle_on(kernel, buffer.owning_device)
    gather_sources(&sources, kernel, passed + 1, count - 1)
    out = <object>keywords.out
    if out is None:
        out = new_result(handle, buffer, &sources, NULL)
    destination = named_array(kernel, <PyObject *>out, "out")
    if keywords.state == Py_None:
        check(abi.mpsx_encode(
            buffer.pointer, handle.pointer, sources.arrays, sources.count, destination))
    else:
        check(abi.mpsx_encode_with_state(
            buffer.pointer, handle.pointer, sources.arrays, sources.count, destination,
            state_pointer(kernel, <object>keywords.state)))
    return out


cdef object encode_gradient(Kernel kernel, PyObject **passed, Py_ssize_t count, PyObject *names):
    cdef Keywords keywords
    cdef Sources sources
    read_keywords(&keywords, kernel, passed + count, names, True)
    buffer = as_command_buffer(kernel, passed[0] if count else Py_None)
    handle = handle_on(kernel, buffer.owning_device)
    gather_sources(&sources, kernel, passed + 1, count - 1)
    gradient = named_array(kernel, keywords.gradient, "gradient")
    state = state_pointer(kernel, <object>keywords.state)
    accumulate = <object>keywords.accumulate
    if accumulate is not True and accumulate is not False:
        accumulate = arguments.flag(accumulate, place(kernel, "accumulate"))
    out = <object>keywords.out
    if out is None:
        if accumulate:
            raise InvalidValueError(place(kernel, "accumulate=True needs an out to add to"))
        out = new_result(handle, buffer, &sources, state)
    check(abi.mpsx_encode_gradient(
        buffer.pointer, handle.pointer, sources.arrays, sources.count, gradient, state,
        named_array(kernel, <PyObject *>out, "out"), accumulate))
    return out


# A `def` with *sources would build a tuple and a dict on each call, so these two are fast calls.
cdef PyMethodDef forward_method = PyMethodDef(
    "encode", <PyCFunction>encode_forward, METH_FASTCALL | METH_KEYWORDS,
    "encode($self, cb, /, *sources, out=None, state=None)\n--\n\n"
    "Appends this kernel to the command buffer, and returns `out` or a new array.\n\n"
    "The parameters are taken now, and the sources are read when the work runs. `state`, from\n"
    "`result_state`, is filled for a gradient kernel.")
cdef PyMethodDef gradient_method = PyMethodDef(
    "encode", <PyCFunction>encode_gradient, METH_FASTCALL | METH_KEYWORDS,
    "encode($self, cb, /, *sources, gradient, state, out=None, accumulate=False)\n--\n\n"
    "Appends this gradient to the command buffer, and returns `out` or a new array.\n\n"
    "`sources` and `state` are the forward pass's, and `gradient` has the shape of its result.\n"
    "With `accumulate`, the result is added to `out`.")


add_method(ForwardKernel, &forward_method)
add_method(GradientKernel, &gradient_method)
