"""The quick way to an elementwise function, for NDArray's operators and the array functions."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from mpsx cimport abi
from mpsx._arrays.ndarray cimport NDArray, allocate, array_pointer
from mpsx._arrays.operators cimport use_for_operators
from mpsx._native.library cimport check

import numpy as np

from mpsx._arrays.creation import asarray
from mpsx._base import arguments, generated_constants
from mpsx._base.errors import Error, InvalidTypeError, InvalidValueError, own_errors
from mpsx._interop import host, producers

cdef enum:
    MOST_OPERANDS = 3
    MOST_FUNCTIONS = 256

cdef struct Operands:
    int32_t count, source_count
    abi.mpsx_array *sources[MOST_OPERANDS]
    abi.mpsx_scalar numbers[MOST_OPERANDS]

cdef list FUNCTION_NAMES = generated_constants.FUNCTION_NAMES
cdef abi.mpsx_kernel *kernels[MOST_FUNCTIONS]
cdef int code
for code in range(len(FUNCTION_NAMES)):
    check(abi.mpsx_kernel_elementwise(code, &kernels[code]))


cdef inline bint is_float(abi.mpsx_dtype dtype) noexcept:
    return dtype == abi.MPSX_FLOAT32 or dtype == abi.MPSX_FLOAT16 or dtype == abi.MPSX_BFLOAT16


cdef inline bint compares(int function) noexcept:
    return abi.MPSX_EQUAL <= function <= abi.MPSX_GREATER_EQUAL


cdef inline bint is_ready(object value):
    return isinstance(value, (NDArray, float, int))


cdef int store_number(abi.mpsx_scalar *stored, value, int function, tuple given) except -1:
    if isinstance(value, float):
        stored.dtype, stored.real = abi.MPSX_FLOAT32, value
    elif isinstance(value, bool):
        stored.dtype, stored.natural = abi.MPSX_BOOL, value
    elif -(1 << 63) <= value < 0:
        stored.dtype, stored.integer = abi.MPSX_INT64, value
    elif 0 <= value < 1 << 64:
        stored.dtype, stored.natural = abi.MPSX_UINT64, value
    elif any([isinstance(x, NDArray) and x.dtype._kind == "float" for x in given]):
        stored.dtype, stored.real = abi.MPSX_FLOAT32, arguments.real(value, "the number")
    elif compares(function):
        stored.dtype, stored.real = abi.MPSX_FLOAT32, INFINITY if value > 0 else -INFINITY
    else:
        raise InvalidValueError(f"no integer dtype holds {arguments.show(value)}")
    return 0


cdef bint mixes_floats(Operands *operands, int function) noexcept:
    cdef abi.mpsx_dtype seen = 0, dtype
    cdef int32_t index
    cdef bint skips_first = function == abi.MPSX_WHERE and operands.numbers[0].dtype == 0
    for index in range(skips_first, operands.source_count):
        dtype = abi.mpsx_array_dtype(operands.sources[index])
        if is_float(dtype) and seen != 0 and dtype != seen:
            return True
        seen = dtype if is_float(dtype) else seen
    return False


cdef NDArray run(abi.mpsx_kernel *kernel, Operands *operands, int function, NDArray out):
    cdef abi.mpsx_descriptor result
    device = abi.mpsx_array_device(operands.sources[0])
    if out is not None:
        array_pointer(out, "out")
    elif mixes_floats(operands, function):
        # The kernel would give the first one's dtype.
        check(abi.mpsx_kernel_describe_result(
            kernel, operands.sources, operands.source_count, NULL, &result))
        result.dtype = abi.MPSX_FLOAT32 if is_float(result.dtype) else result.dtype
        out = allocate(device, &result)
    else:
        out = NDArray.__new__(NDArray)
    with nogil:
        status = abi.mpsx_run(device, kernel, operands.sources, operands.source_count, &out.pointer)
    check(status)
    return out


cdef inline bint has_strided_rows(Operands *operands) noexcept:
    cdef int32_t index, last
    for index in range(operands.source_count):
        last = abi.mpsx_array_rank(operands.sources[index]) - 1
        if last > 0 and abi.mpsx_array_strides(operands.sources[index])[last] > 1:
            return True
    return False


cdef list shared_order(tuple given):
    """The axes from slowest to fastest, if the last is not fastest in the largest array, and the
    others that are as large lie the same way. The rest must broadcast to it."""
    cdef NDArray largest = None
    arrays = [x for x in given if isinstance(x, NDArray)]
    for x in arrays:
        largest = x if largest is None or x.size > largest.size else largest
    shape, strides = largest.shape, largest.strides
    for x in arrays:
        if x.size == largest.size and (x.shape != shape or x.strides != strides):
            return None
        pairs = zip(x.shape[::-1], shape[::-1])
        if x.ndim > len(shape) or any([n not in (1, m) for n, m in pairs]):
            return None
    if not shape or shape[-1] < 2:
        return None
    if not any([n > 1 and 0 < s < strides[-1] for n, s in zip(shape, strides)]):
        return None
    return [axis for _, axis in sorted([(-step, axis) for axis, step in enumerate(strides)])]


cdef object turned(value, list order):
    if not isinstance(value, NDArray) or value.ndim == 0:
        return value
    missing = len(order) - value.ndim
    return (value[(None,) * missing] if missing else value).transpose(order)


cdef NDArray apply_transposed(int function, tuple given, list order):
    """The result lies as the sources do, as in NumPy, which saves a transposition."""
    back = [order.index(axis) for axis in range(len(order))]
    return apply_to_ready(function, tuple([turned(x, order) for x in given]), None).transpose(back)


cdef NDArray apply_to_ready(int function, tuple given, NDArray out):
    cdef Operands operands
    cdef abi.mpsx_kernel *kernel
    memset(&operands, 0, sizeof(operands))
    for value in given:
        if isinstance(value, NDArray):
            operands.sources[operands.source_count] = array_pointer(value, "an operand")
            operands.source_count += 1
        else:
            store_number(&operands.numbers[operands.count], value, function, given)
        operands.count += 1
    if out is None and has_strided_rows(&operands):
        order = shared_order(given)
        if order is not None:
            return apply_transposed(function, given, order)
    if operands.source_count == operands.count:
        return run(kernels[function], &operands, function, out)
    check(abi.mpsx_kernel_elementwise_with_numbers(
        function, operands.numbers, operands.count, &kernel))
    try:
        return run(kernel, &operands, function, out)
    finally:
        abi.mpsx_kernel_release(kernel)


cdef tuple made_ready(tuple given):
    """NumPy's scalars count as Python's numbers. Other values go to the first array's device."""
    device = next(iter([x.device for x in given if isinstance(x, NDArray)]), None)
    values = [x.item() if isinstance(x, np.generic) else x for x in given]
    values = [x if is_ready(x) else asarray(x, device=device) for x in values]
    if not any([isinstance(x, NDArray) for x in values]):
        raise InvalidTypeError("at least one argument must be an array")
    return tuple(values)


cdef int rename(error, int function) except -1:
    """Puts the function's name at the start of the message, in place of the kernel's."""
    name = FUNCTION_NAMES[function]
    kernel_name, _, cause = str(error).partition(": ")
    is_named = kernel_name.lower() == name.replace("_", "")
    error.args = (f"{name}: {cause if is_named else error}",)
    return 0


cdef NDArray apply_by_name(int function, tuple given, NDArray out):
    cdef bint has_array = False, are_ready = True
    for value in given:
        if isinstance(value, NDArray):
            has_array = True
        elif not is_ready(value):
            are_ready = False
    try:
        given = given if has_array and are_ready else made_ready(given)
        return apply_to_ready(function, given, out)
    except Error as error:
        rename(error, function)
        raise


def apply(int function, *operands):
    """One of mpsx.h's elementwise functions, of arrays and numbers."""
    if not 0 <= function < len(FUNCTION_NAMES) or not 0 < len(operands) <= MOST_OPERANDS:
        raise InvalidValueError(f"there is no function {function} of {len(operands)} operands")
    return apply_by_name(function, operands, None)


cdef object as_other_operand(value, int function):
    """What an operator takes for `value`, or None to let the other side's operator try."""
    if is_ready(value) or isinstance(value, (list, tuple, range)):
        return value
    if isinstance(value, (str, bytes, np.complexfloating)):
        return None
    if compares(function) and hasattr(value, "dequantize") and not hasattr(value, "__dlpack__"):
        raise InvalidTypeError(f"to compare a {type(value).__name__}, pass its dequantize()")
    if producers.is_on_cuda(value):
        return value
    values = host.view_memory(value)
    if values is None:
        return arguments.real(value, "the operand") if hasattr(value, "__float__") else None
    if values.ndim == 0:
        return values.item()
    # mpsx has no float64, so NumPy's own operator does that work.
    return None if values.dtype == np.float64 else values


cdef object operate_quickly(int function, left, right, out):
    if not (is_ready(left) and is_ready(right)):
        with own_errors(FUNCTION_NAMES[function]):
            left, right = as_other_operand(left, function), as_other_operand(right, function)
        if left is None or right is None:
            return NotImplemented
    return apply_by_name(function, (left, right), out)


def operate(int function, left, right, NDArray out):
    """A binary operator, where one side is an NDArray."""
    if not 0 <= function < len(FUNCTION_NAMES):
        raise InvalidValueError(f"there is no function {function}")
    return operate_quickly(function, left, right, out)


use_for_operators(operate_quickly)
