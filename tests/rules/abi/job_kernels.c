#include "job_parts.h"

static mpsx_quantization quantization(job *self, mpsx_scheme scheme) {
    mpsx_quantization result = {.scheme = small(self, scheme)};
    result.dtype = small(self, MPSX_UINT4);
    result.has_zero_point = rarely(self) != (scheme == MPSX_SCHEME_AFFINE);
    result.has_min_value = rarely(self) != (scheme == MPSX_SCHEME_AFFINE);
    result.implicit_zero_point = rarely(self);
    result.has_scale = rarely(self);
    result.has_vector_axis = rarely(self);
    result.vector_axis = small(self, 0);
    result.block_rank = numbers(self, result.block_shape, 0, NULL);
    return result;
}

static mpsx_status make_with_weight(job *self, bool is_linear) {
    static const char *const patterns[] = {"qnk", "hng", "qng", "hng", "fn"};
    mpsx_array *arrays[COUNT(patterns)];
    for (int index = 0; index < COUNT(patterns); index++) {
        mpsx_status status = make_operand(self, patterns[index], &arrays[index]);
        if (status != MPSX_OK) {
            return status;
        }
    }
    mpsx_quantization coding = quantization(self, MPSX_SCHEME_AFFINE);
    mpsx_weight weight = {rarely(self) ? NULL : &coding, arrays, small(self, 4) % 6};
    TRY(is_linear ? mpsx_kernel_linear(&weight, arrays[4], small(self, 1), &self->kernel)
                  : mpsx_kernel_embedding(&weight, &self->kernel));
    return MPSX_OK;
}

static mpsx_status make_slice(job *self) {
    mpsx_slice slices[MPSX_MAX_RANK];
    int32_t count = small(self, 2);
    for (int32_t axis = 0; axis < MPSX_MAX_RANK && axis < count; axis++) {
        slices[axis].start = number(self, MPSX_SLICE_DEFAULT);
        slices[axis].stop = number(self, MPSX_SLICE_DEFAULT);
        slices[axis].step = number(self, axis ? 3 : -1);
    }
    return mpsx_kernel_strided_slice(slices, count, &self->kernel);
}

static mpsx_status make_pad(job *self) {
    mpsx_scalar fills[5];
    for (int index = 0; index < COUNT(fills); index++) {
        fills[index].dtype = small(self, MPSX_INT64);
        fills[index].value.integer = number(self, index);
    }
    mpsx_padding padding = {.fill_value = fills[1], .fill_value_count = number(self, 5) % 6};
    padding.fill_values = rarely(self) ? NULL : fills;
    padding.trailing = rarely(self);
    padding.edge_mode = small(self, MPSX_EDGE_CONSTANT);
    numbers(self, padding.before, 2, (int64_t[]){2, 1});
    padding.rank = numbers(self, padding.after, 2, (int64_t[]){0, 1});
    return mpsx_kernel_pad(&padding, &self->kernel);
}

static mpsx_status make_rope(job *self) {
    const float divisors[] = {1, 2, 3, (float)real(self, 4)};
    mpsx_rotation rotation = {.base = real(self, 1e4), .low_frequency_factor = 1};
    rotation.interleaved = rarely(self);
    rotation.dimensions = number(self, 8);
    rotation.factor = real(self, 8);
    rotation.high_frequency_factor = real(self, 4);
    rotation.original_context = number(self, 64);
    rotation.divisors = rarely(self) ? NULL : divisors;
    rotation.divisor_count = number(self, 4) % 5;
    return mpsx_kernel_rope(&rotation, &self->kernel);
}

static void leave_alone(void *const *arguments) {
    (void)arguments;
}

static mpsx_status make_custom(job *self) {
    mpsx_scalar scalar = {small(self, MPSX_INT32), {.integer = 7}};
    mpsx_custom custom = {.function = leave_alone, .scalars = &scalar, .wants_info = true};
    custom.scalar_count = small(self, 1) % 2;
    for (int axis = 0; axis < 3; axis++) {
        custom.grid[axis] = number(self, 0);
        custom.threadgroup[axis] = small(self, 0);
    }
    return mpsx_kernel_custom(self->device, &custom, &self->kernel);
}

mpsx_status make_kernel(job *self, constructor make) {
    mpsx_kernel **kernel = &self->kernel;
    int64_t shape[MPSX_MAX_RANK];
    mpsx_quantization coding;
    switch (make) {
    case IDENTITY:
        return mpsx_kernel_identity(kernel);
    case RESHAPE:
        return mpsx_kernel_reshape(numbers(self, shape, 2, (int64_t[]){-1, 2}), shape, kernel);
    case MATMUL:
        return mpsx_kernel_matmul(real(self, 1), real(self, 2), kernel);
    case RIGHT_QUANTIZED:
        coding = quantization(self, MPSX_SCHEME_AFFINE);
        return mpsx_kernel_quantized_matmul(NULL, &coding, real(self, 1), small(self, 0), kernel);
    case BOTH_QUANTIZED:
        coding = quantization(self, MPSX_SCHEME_LUT);
        return mpsx_kernel_quantized_matmul(&coding, &coding, 1, small(self, 0), kernel);
    case LINEAR:
    case EMBEDDING:
        return make_with_weight(self, make == LINEAR);
    case DEQUANTIZE:
        coding = quantization(self, MPSX_SCHEME_AFFINE);
        return mpsx_kernel_dequantize(&coding, kernel);
    case LUT:
        return mpsx_kernel_lut_dequantize(kernel);
    case VECTOR_LUT:
        return mpsx_kernel_vector_lut_dequantize(small(self, 1), kernel);
    case GATHER:
        return mpsx_kernel_gather(small(self, 0), kernel);
    case SLICE:
        return make_slice(self);
    case PAD:
        return make_pad(self);
    case ADD:
        return mpsx_kernel_elementwise(small(self, MPSX_ADD), kernel);
    case MULTIPLY:
        return mpsx_kernel_elementwise(MPSX_MULTIPLY, kernel);
    case SWIGLU:
        return mpsx_kernel_elementwise(small(self, MPSX_SWIGLU), kernel);
    case RMS_NORM:
        return mpsx_kernel_rms_norm(numbers(self, shape, 0, NULL), shape, real(self, 1e-6), kernel);
    case LAYER_NORM:
        return mpsx_kernel_layer_norm(numbers(self, shape, 2, (int64_t[]){2, self->lengths['k']}),
                                      shape, real(self, 1e-5), kernel);
    case SOFTMAX:
        return mpsx_kernel_softmax(small(self, -1), kernel);
    case ARGMAX:
        return (rarely(self) ? mpsx_kernel_argmin : mpsx_kernel_argmax)(small(self, -1),
                                                                        rarely(self), kernel);
    case REDUCE:
        return mpsx_kernel_reduce(small(self, MPSX_REDUCE_SUM),
                                  rarely(self) ? NULL
                                               : (int32_t[]){small(self, -1), small(self, 0)},
                                  rarely(self) ? 2 : 1, rarely(self), kernel);
    case ROPE:
        return make_rope(self);
    case SCATTER:
        return mpsx_kernel_scatter(small(self, 0), kernel);
    case ATTENTION:
        return mpsx_kernel_attention(real(self, NAN), !rarely(self), kernel);
    case CUSTOM:
        return make_custom(self);
    }
    abort();
}
