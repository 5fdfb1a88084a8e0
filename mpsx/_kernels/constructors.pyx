"""Wraps libmpsx's kernel constructors. Callers have already converted the arguments."""

from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint16_t, uintptr_t
from libc.string cimport memcpy, memset

from mpsx cimport abi
from mpsx._arrays.ndarray cimport array_pointer, load_lengths, store_lengths
from mpsx._kernels.encoding cimport Handle
from mpsx._native.device cimport Device
from mpsx._native.library cimport check, release_owner

from mpsx._base.dtypes import as_dtype
from mpsx._base.errors import InvalidTypeError, InvalidValueError
from mpsx._base.generated_dtypes import float32, int64, uint64

cdef dict PRECISIONS = {"exact": abi.MPSX_PRECISION_EXACT, "fast": abi.MPSX_PRECISION_FAST}

# An mpsx_weight with what it points to.
cdef struct Weight:
    abi.mpsx_weight weight
    abi.mpsx_quantization quantization
    abi.mpsx_array *arrays[abi.MPSX_MAX_SOURCES]


cdef const abi.mpsx_quantization *store_quantization(
    abi.mpsx_quantization *stored, descriptor
) except? NULL:
    if descriptor is None:
        return NULL
    memset(stored, 0, sizeof(stored[0]))
    stored.scheme = descriptor.scheme
    stored.dtype = descriptor.dtype._code
    if stored.scheme == abi.MPSX_SCHEME_AFFINE:
        stored.has_zero_point = descriptor.has_zero_point
        stored.has_min_value = descriptor.has_min_value
        stored.implicit_zero_point = descriptor.implicit_zero_point
    elif stored.scheme == abi.MPSX_SCHEME_LUT:
        stored.has_scale = descriptor.has_scale
        stored.has_vector_axis = descriptor.vector_axis is not None
        stored.vector_axis = descriptor.vector_axis or 0
    else:
        return stored
    stored.block_rank = store_lengths(stored.block_shape, descriptor.block_shape or ())
    return stored


cdef const abi.mpsx_weight *store_weight(Weight *stored, descriptor, tuple arrays) except NULL:
    if len(arrays) > abi.MPSX_MAX_SOURCES:
        raise InvalidTypeError(f"{len(arrays)} arrays are too many for one weight")
    for index in range(len(arrays)):
        stored.arrays[index] = array_pointer(arrays[index], "a weight")
    stored.weight.quantization = store_quantization(&stored.quantization, descriptor)
    stored.weight.arrays = stored.arrays
    stored.weight.array_count = len(arrays)
    return &stored.weight


cdef int store_scalar(abi.mpsx_scalar *stored, value, dtype) except -1:
    stored.dtype = dtype._code
    if isinstance(value, float):
        stored.real = value
    elif value < 0:
        stored.integer = value
    else:
        stored.natural = value
    return 0


cdef int store_number(abi.mpsx_scalar *stored, value) except -1:
    if isinstance(value, float):
        return store_scalar(stored, value, float32)
    return store_scalar(stored, value, int64 if value >> 63 <= 0 else uint64)


def dequantized_shape(descriptor, tuple arrays not None):
    """Checks that the codes and extras agree with the descriptor."""
    cdef Weight weight
    cdef abi.mpsx_descriptor result
    check(abi.mpsx_weight_describe(store_weight(&weight, descriptor, arrays), &result))
    return load_lengths(result.shape, result.rank)


def integer_division(uint16_t divisor):
    found = abi.mpsx_integer_division_find(divisor)
    return found.divisor, found.recip, found.addend, found.shift


def capsule_address(capsule):
    """The pointer in a PyCapsule of any name, or None for another object."""
    if not PyCapsule_CheckExact(capsule):
        return None
    return <uintptr_t>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


def identity():
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_identity(&handle.pointer))
    return handle


def reshape(shape):
    cdef Handle handle = Handle()
    cdef int64_t lengths[abi.MPSX_MAX_RANK]
    rank = store_lengths(lengths, shape)
    check(abi.mpsx_kernel_reshape(rank, lengths, &handle.pointer))
    return handle


def matmul(double alpha, double beta):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_matmul(alpha, beta, &handle.pointer))
    return handle


def quantized_matmul(left, right, double alpha, precision):
    cdef Handle handle = Handle()
    cdef abi.mpsx_quantization stored[2]
    check(abi.mpsx_kernel_quantized_matmul(
        store_quantization(&stored[0], left), store_quantization(&stored[1], right), alpha,
        PRECISIONS[precision], &handle.pointer))
    return handle


def linear(descriptor, tuple arrays not None, bias, precision):
    cdef Handle handle = Handle()
    cdef Weight weight
    check(abi.mpsx_kernel_linear(
        store_weight(&weight, descriptor, arrays),
        NULL if bias is None else array_pointer(bias, "bias"), PRECISIONS[precision],
        &handle.pointer))
    return handle


def embedding(descriptor, tuple arrays not None):
    cdef Handle handle = Handle()
    cdef Weight weight
    check(abi.mpsx_kernel_embedding(store_weight(&weight, descriptor, arrays), &handle.pointer))
    return handle


def dequantize(descriptor):
    cdef Handle handle = Handle()
    cdef abi.mpsx_quantization stored
    check(abi.mpsx_kernel_dequantize(store_quantization(&stored, descriptor), &handle.pointer))
    return handle


def lut_dequantize():
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_lut_dequantize(&handle.pointer))
    return handle


def vector_lut_dequantize(int32_t vector_axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_vector_lut_dequantize(vector_axis, &handle.pointer))
    return handle


def gather(int32_t axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_gather(axis, &handle.pointer))
    return handle


def gather_along(int32_t axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_gather_along(axis, &handle.pointer))
    return handle


def scatter(int32_t axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_scatter(axis, &handle.pointer))
    return handle


cdef int64_t slice_bound(value) except? -1:
    return abi.MPSX_SLICE_DEFAULT if value is None else value


def strided_slice(list slices not None):
    cdef Handle handle = Handle()
    cdef abi.mpsx_slice stored[abi.MPSX_MAX_RANK]
    if len(slices) > abi.MPSX_MAX_RANK:
        raise InvalidValueError(f"{len(slices)} slices are past the limit of {abi.MPSX_MAX_RANK}")
    for axis in range(len(slices)):
        start, stop, step = slices[axis]
        stored[axis] = abi.mpsx_slice(slice_bound(start), slice_bound(stop), slice_bound(step))
    check(abi.mpsx_kernel_strided_slice(stored, len(slices), &handle.pointer))
    return handle


def pad(before, after, bint trailing, int32_t edge_mode, fill_value, tuple fill_values):
    cdef Handle handle = Handle()
    cdef abi.mpsx_padding padding
    memset(&padding, 0, sizeof(padding))
    padding.rank = max(store_lengths(padding.before, before), store_lengths(padding.after, after))
    padding.trailing = trailing
    padding.edge_mode = edge_mode
    store_number(&padding.fill_value, fill_value)
    if fill_values is not None:
        storage = bytearray(len(fill_values) * sizeof(abi.mpsx_scalar))
        stored = <abi.mpsx_scalar *><char *>storage
        for index in range(len(fill_values)):
            store_number(&stored[index], fill_values[index])
        padding.fill_values = stored
        padding.fill_value_count = len(fill_values)
    check(abi.mpsx_kernel_pad(&padding, &handle.pointer))
    return handle


def elementwise(int32_t function):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_elementwise(function, &handle.pointer))
    return handle


def reduce(int32_t reduction, tuple axes, bint keep_axes):
    """With None for `axes`, it reduces over all of them."""
    cdef Handle handle = Handle()
    cdef int32_t stored[abi.MPSX_MAX_RANK]
    count = 0 if axes is None else min(len(axes), abi.MPSX_MAX_RANK)
    for index in range(count):
        stored[index] = axes[index]
    check(abi.mpsx_kernel_reduce(
        reduction, NULL if axes is None else &stored[0], len(axes or ()), keep_axes,
        &handle.pointer))
    return handle


def gradient(int32_t code):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_gradient(code, &handle.pointer))
    return handle


def normalization(shape, double epsilon, *, bint centered):
    cdef Handle handle = Handle()
    cdef int64_t lengths[abi.MPSX_MAX_RANK]
    rank = store_lengths(lengths, shape)
    if centered:
        check(abi.mpsx_kernel_layer_norm(rank, lengths, epsilon, &handle.pointer))
    else:
        check(abi.mpsx_kernel_rms_norm(rank, lengths, epsilon, &handle.pointer))
    return handle


def softmax(int32_t axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_softmax(axis, &handle.pointer))
    return handle


def argmax(int32_t axis, bint keep_axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_argmax(axis, keep_axis, &handle.pointer))
    return handle


def argmin(int32_t axis, bint keep_axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_argmin(axis, keep_axis, &handle.pointer))
    return handle


def log_softmax(int32_t axis):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_log_softmax(axis, &handle.pointer))
    return handle


def group_norm(int64_t groups, int64_t channels, double epsilon):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_group_norm(groups, channels, epsilon, &handle.pointer))
    return handle


def sort(int32_t axis, bint descending, int64_t count, bint gives_indices):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_sort(axis, descending, count, gives_indices, &handle.pointer))
    return handle


def search_sorted(bint counts_equal):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_search_sorted(counts_equal, &handle.pointer))
    return handle


def scan(int32_t code, int32_t axis, bint includes_initial):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_scan(code, axis, includes_initial, &handle.pointer))
    return handle


cdef int store_sliding(abi.mpsx_sliding *stored, tuple axes) except -1:
    """`axes` has a stride, a dilation, and the padding before and after, for each axis."""
    stored.rank = len(axes)
    for axis, settings in enumerate(axes[:2]):
        stored.stride[axis], stored.dilation[axis] = settings[:2]
        stored.before[axis], stored.after[axis] = settings[2:]
    return 0


def convolution(weight, bias, tuple axes not None, int64_t groups, bint rectify, output_padding):
    """It is transposed unless `output_padding` is None."""
    cdef Handle handle = Handle()
    cdef abi.mpsx_convolution stored
    memset(&stored, 0, sizeof(stored))
    store_sliding(&stored.sliding, axes)
    stored.groups, stored.rectify, stored.transposed = groups, rectify, output_padding is not None
    for axis, length in enumerate((output_padding or ())[:2]):
        stored.output_padding[axis] = length
    check(abi.mpsx_kernel_convolution(
        &stored, array_pointer(weight, "weight"),
        NULL if bias is None else array_pointer(bias, "bias"), &handle.pointer))
    return handle


def pooling(int32_t code, size, tuple axes not None, bint rounds_up):
    cdef Handle handle = Handle()
    cdef abi.mpsx_sliding sliding
    cdef int64_t lengths[abi.MPSX_MAX_RANK]
    store_sliding(&sliding, axes)
    store_lengths(lengths, size)
    check(abi.mpsx_kernel_pooling(code, lengths, &sliding, rounds_up, &handle.pointer))
    return handle


def rope(double base, bint interleaved, int64_t dimensions, tuple scaling not None, bytes divisors):
    """`scaling` is the factor, the low and high frequency factors, and the original context."""
    cdef Handle handle = Handle()
    cdef abi.mpsx_rotation rotation = abi.mpsx_rotation(
        base, interleaved, dimensions, scaling[0], scaling[1], scaling[2], scaling[3], NULL, 0)
    if divisors is not None:
        rotation.divisors = <const float *><const char *>divisors
        rotation.divisor_count = len(divisors) // sizeof(float)
    check(abi.mpsx_kernel_rope(&rotation, &handle.pointer))
    return handle


def attention(double scale, bint causal, int64_t window, double softcap):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_local_attention(scale, causal, window, softcap, &handle.pointer))
    return handle


def paged_attention(double scale, int64_t window, double softcap):
    cdef Handle handle = Handle()
    check(abi.mpsx_kernel_paged_attention(scale, window, softcap, &handle.pointer))
    return handle


def sample(double temperature, int64_t top_k, double top_p, double min_p):
    cdef Handle handle = Handle()
    cdef abi.mpsx_sampling sampling = abi.mpsx_sampling(temperature, top_k, top_p, min_p)
    check(abi.mpsx_kernel_sample(&sampling, &handle.pointer))
    return handle


def indexed_linear(descriptor, tuple arrays not None, precision):
    cdef Handle handle = Handle()
    cdef Weight weight
    check(abi.mpsx_kernel_indexed_linear(
        store_weight(&weight, descriptor, arrays), PRECISIONS[precision], &handle.pointer))
    return handle


def custom(
    Device device not None, bytes entry_point not None, bytes source, uintptr_t function, owner,
    tuple scalars not None, info, result, grid, threadgroup
):
    """`owner` keeps `function` alive. `info` is a bool, or the bytes of a CustomKernelInfo."""
    cdef Handle handle = Handle()
    cdef abi.mpsx_custom stored
    cdef abi.mpsx_scalar stored_scalars[abi.MPSX_MAX_SCALARS]
    cdef abi.mpsx_custom_kernel_info stored_info
    cdef abi.mpsx_descriptor stored_result
    memset(&stored, 0, sizeof(stored))
    stored.entry_point = entry_point
    if source is not None:
        stored.source = source
    stored.function = <void *>function
    stored.release = release_owner
    stored.context = <void *>owner

    if len(scalars) > abi.MPSX_MAX_SCALARS:
        raise InvalidValueError(
            f"{len(scalars)} scalars are past the limit of {abi.MPSX_MAX_SCALARS}")
    for index in range(len(scalars)):
        scalar = scalars[index]
        store_scalar(&stored_scalars[index], scalar.item(), as_dtype(scalar.dtype))
    stored.scalars = stored_scalars
    stored.scalar_count = len(scalars)

    stored.wants_info = info is not False
    if isinstance(info, bytes) and len(info) == sizeof(stored_info):
        stored.info = <abi.mpsx_custom_kernel_info *>memcpy(
            &stored_info, <const char *>info, sizeof(stored_info))
    if result is not None:
        stored_result.dtype = result.dtype._code
        stored_result.rank = store_lengths(stored_result.shape, result.shape)
        stored.result = &stored_result
    for axis in range(3):
        stored.grid[axis] = grid[axis]
        stored.threadgroup[axis] = threadgroup[axis]

    with nogil:
        status = abi.mpsx_kernel_custom(device.pointer, &stored, &handle.pointer)
    check(status)
    Py_INCREF(owner)
    return handle
