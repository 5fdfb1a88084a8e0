#include "job.h"

#include <math.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define MOST_ARRAYS 64
/* Work on larger arrays is encoded and compiled, but not run. */
#define MOST_ELEMENTS (1 << 15)

/* For calls that promise to change nothing when they fail. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        mpsx_status tried = (call);                                                                \
        if (tried == MPSX_ERROR_MEMORY && self->options.retries) {                                 \
            tried = (call);                                                                        \
        }                                                                                          \
        if (tried != MPSX_OK) {                                                                    \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

typedef enum {
    IDENTITY,
    RESHAPE,
    MATMUL,
    RIGHT_QUANTIZED,
    BOTH_QUANTIZED,
    LINEAR,
    DEQUANTIZE,
    LUT,
    VECTOR_LUT,
    GATHER,
    SLICE,
    PAD,
    ADD,
    MULTIPLY,
    SWIGLU,
    RMS_NORM,
    LAYER_NORM,
    SOFTMAX,
    ARGMAX,
    ROPE,
    EMBEDDING,
    SCATTER,
    ATTENTION,
    CUSTOM,
} constructor;

/* An operand is a letter for its dtype, then one for each axis: m rows, n columns, k a depth of g
 * groups, t a table's 16 entries, or a digit. */
typedef struct {
    constructor make;
    const char *sources[6];
    const char *out; /* NULL for a new array; "=" for source 0 */
    bool has_gradient;
    mpsx_gradient gradient;
} recipe;

static const recipe recipes[] = {
    {IDENTITY, {"fmk"}, .out = "qmk"},
    {RESHAPE, {"hmk"}, .out = NULL},
    {MATMUL, {"fmk", "hkn", "fn"}, .out = NULL},
    {MATMUL, {"fmk", "fkk"}, .out = "="},
    {MATMUL, {"f2mk", "fkn"}, NULL, true, MPSX_GRADIENT_MATMUL_SECONDARY},
    {MATMUL, {"fmk", "f2kn"}, NULL, true, MPSX_GRADIENT_MATMUL_PRIMARY},
    {RIGHT_QUANTIZED, {"fmk", "qkn", "hgn", "qgn", "hgn"}, .out = NULL},
    {BOTH_QUANTIZED, {"qmk", "qkn", "ft", "ft"}, .out = NULL},
    {LINEAR, {"fmk", "fmn"}, .out = NULL},
    {DEQUANTIZE, {"qnk", "hng", "qng", "hng"}, .out = NULL},
    {LUT, {"qnk", "hngt"}, .out = NULL},
    {VECTOR_LUT, {"qnk", "ft2"}, .out = NULL},
    {GATHER, {"fnk", "im2"}, .out = NULL},
    {GATHER, {"fnk", "im"}, NULL, true, MPSX_GRADIENT_GATHER},
    {SLICE, {"fmk"}, .out = NULL},
    {SLICE, {"fmk"}, NULL, true, MPSX_GRADIENT_STRIDED_SLICE},
    {PAD, {"fm3"}, .out = NULL},
    {ADD, {"fmk", "fk"}, NULL, true, MPSX_GRADIENT_ADD_SECONDARY},
    {MULTIPLY, {"fm1", "fk"}, NULL, true, MPSX_GRADIENT_MULTIPLY_PRIMARY},
    {SWIGLU, {"fmk", "hmk"}, .out = "="},
    {RMS_NORM, {"fmk", "fk"}, .out = NULL},
    {LAYER_NORM, {"fm2k", "f2k", "f2k"}, .out = NULL},
    {SOFTMAX, {"fmk"}, .out = NULL},
    {ARGMAX, {"fmk"}, .out = NULL},
    {ROPE, {"f2mk", "im"}, .out = NULL},
    {EMBEDDING, {"im"}, .out = NULL},
    {SCATTER, {"fmk", "im"}, .out = "hnk"},
    {ATTENTION, {"f4mk", "h2nk", "h2nk"}, .out = NULL},
    {ATTENTION, {"f2mk", "f1nk", "f1nk", "im"}, .out = NULL},
    {CUSTOM, {"fmk"}, .out = NULL},
};

const int job_kinds = COUNT(recipes);

typedef struct {
    mpsx_device *device;
    job_options options;
    int64_t lengths[128];
    bool must_not_run;
    mpsx_array *arrays[MOST_ARRAYS];
    int array_count;
    mpsx_kernel *kernel, *backward;
    mpsx_state *state;
    mpsx_queue *queue;
    mpsx_command_buffer *buffer;
    mpsx_program *program;
} job;

/* ---- Choices -------------------------------------------------------------------------------- */

static uint8_t next_byte(job *self) {
    if (self->options.choice_count == 0) {
        return 0;
    }
    self->options.choice_count--;
    return *self->options.choices++;
}

static bool rarely(job *self) {
    return next_byte(self) >= 224;
}

static int64_t number(job *self, int64_t usual) {
    static const int64_t extremes[] = {
        INT64_MIN,
        INT64_MIN + 1,
        INT64_MAX,
        INT64_MAX / 2 + 1,
        INT32_MIN,
        INT32_MAX,
        INT64_C(1) << 31,
        INT64_C(1) << 32,
        INT64_C(1) << 43,
        INT64_C(1) << 44,
        65536,
        256,
    };
    uint8_t choice = next_byte(self);
    if (choice < 224) {
        return usual;
    }
    if (choice < 248) {
        return (int8_t)next_byte(self) / (choice < 240 ? 8 : 1);
    }
    return extremes[next_byte(self) % COUNT(extremes)];
}

static int32_t small(job *self, int32_t usual) {
    return (int32_t)number(self, usual);
}

static double real(job *self, double usual) {
    static const double odd[] = {0, -1, 1e-320, 1e300, INFINITY, -INFINITY, NAN, 0.5};
    return rarely(self) ? odd[next_byte(self) % COUNT(odd)] : usual;
}

/* Fills all of a list, so that any count which the library accepts is safe to read. */
static int32_t numbers(job *self, int64_t list[MPSX_MAX_RANK], int32_t count,
                       const int64_t *usual) {
    int32_t chosen = small(self, count);
    for (int32_t axis = 0; axis < MPSX_MAX_RANK; axis++) {
        int64_t value = axis < count ? usual[axis] : 1;
        list[axis] = axis < chosen ? number(self, value) : value;
    }
    return chosen;
}

/* ---- Arrays --------------------------------------------------------------------------------- */

static mpsx_array **slot(job *self) {
    EXPECT(self->array_count < MOST_ARRAYS);
    return &self->arrays[self->array_count++];
}

/* An empty array with long axes counts too, since those can make a large result or a long loop. */
static bool is_large(const mpsx_array *array) {
    double size = 1;
    for (int32_t axis = 0; axis < mpsx_array_rank(array); axis++) {
        size *= fmax((double)mpsx_array_shape(array)[axis], 1);
    }
    return size > MOST_ELEMENTS;
}

static size_t host_bytes(const mpsx_array *array) {
    return (size_t)mpsx_array_size(array) * ((mpsx_dtype_bits(mpsx_array_dtype(array)) + 7) / 8);
}

static mpsx_status fill(job *self, mpsx_array *array) {
    static _Thread_local union {
        float reals[2 * MOST_ELEMENTS];
        int32_t indices[2 * MOST_ELEMENTS];
        uint8_t bytes[8 * MOST_ELEMENTS];
    } values;
    mpsx_dtype dtype = mpsx_array_dtype(array);
    size_t size = host_bytes(array);
    int32_t last_index = small(self, 1);
    for (size_t index = 0; index < size; index++) {
        values.bytes[index] = dtype == MPSX_FLOAT16 ? 48 + index % 11 : index % 7;
    }
    for (size_t index = 0; index < size / 4; index++) {
        if (dtype == MPSX_FLOAT32) {
            values.reals[index] = (float)(index % 13) / 4 - 1;
        } else if (dtype == MPSX_INT32) {
            values.indices[index] = index + 1 == size / 4 ? last_index : (int32_t)(index % 3);
        }
    }
    TRY(mpsx_array_write(array, &values, size));
    return MPSX_OK;
}

static mpsx_status make_view(job *self, mpsx_array **array) {
    mpsx_array *base = rarely(self) ? self->arrays[next_byte(self) % self->array_count] : *array;
    int64_t shape[MPSX_MAX_RANK], strides[MPSX_MAX_RANK];
    int32_t axes[MPSX_MAX_RANK], rank = mpsx_array_rank(*array);
    int32_t new_rank = numbers(self, shape, rank, mpsx_array_shape(*array));
    mpsx_array **view = slot(self);
    switch (next_byte(self) % 5) {
    case 0:
        numbers(self, strides, rank, mpsx_array_strides(*array));
        TRY(mpsx_array_view(base, new_rank, shape, strides, number(self, 0), view));
        break;
    case 1:
        TRY(mpsx_array_reshape(base, new_rank, shape, view));
        break;
    case 2:
        for (int32_t axis = 0; axis < MPSX_MAX_RANK; axis++) {
            axes[axis] = axis < rank ? small(self, rank - 1 - axis) : axis;
        }
        TRY(mpsx_array_transpose(base, axes, view));
        break;
    case 3: {
        mpsx_descriptor descriptor = {small(self, mpsx_array_dtype(*array)), .rank = new_rank};
        memcpy(descriptor.shape, shape, sizeof shape);
        numbers(self, strides, rank, mpsx_array_strides(*array));
        mpsx_loan loan = {.data = mpsx_array_data(base), .strides = strides};
        /* Such a loan may promise memory that is not there. */
        self->must_not_run = true;
        TRY(rarely(self) ? mpsx_array_wrap_native(self->device, &descriptor, loan.data,
                                                  number(self, 0), strides, view)
                         : mpsx_array_wrap(self->device, &descriptor, &loan, view));
        break;
    }
    default:
        TRY(mpsx_array_reinterpret(base, small(self, MPSX_UINT4), view));
    }
    *array = *view;
    return MPSX_OK;
}

static mpsx_status make_like(job *self, const mpsx_descriptor *usual, mpsx_array **array) {
    mpsx_descriptor descriptor = {.dtype = small(self, usual->dtype)};
    descriptor.rank = numbers(self, descriptor.shape, usual->rank, usual->shape);
    mpsx_array **made = slot(self);
    TRY(mpsx_array_empty(self->device, &descriptor, made));
    *array = *made;
    self->must_not_run |= is_large(*array);
    mpsx_status status = is_large(*array) ? MPSX_OK : fill(self, *array);
    for (int views = 0; status == MPSX_OK && views < 2 && rarely(self); views++) {
        status = make_view(self, array);
        self->must_not_run |= is_large(*array);
    }
    return status;
}

static mpsx_status make_operand(job *self, const char *pattern, mpsx_array **array) {
    static const mpsx_dtype dtypes[128] = {
        ['f'] = MPSX_FLOAT32, ['h'] = MPSX_FLOAT16, ['i'] = MPSX_INT32, ['q'] = MPSX_UINT4};
    mpsx_descriptor descriptor = {.dtype = dtypes[(int)*pattern]};
    for (const char *axis = pattern + 1; *axis; axis++) {
        descriptor.shape[descriptor.rank++] =
            *axis <= '9' ? *axis - '0' : self->lengths[(int)*axis];
    }
    return make_like(self, &descriptor, array);
}

/* ---- Kernels -------------------------------------------------------------------------------- */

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

static mpsx_status make_kernel(job *self, constructor make) {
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
        return mpsx_kernel_argmax(small(self, -1), rarely(self), kernel);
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

/* ---- Running -------------------------------------------------------------------------------- */

static mpsx_status encode(job *self, const recipe *plan, mpsx_array **out) {
    mpsx_array *sources[COUNT(plan->sources)] = {0};
    int32_t count = 0;
    for (; plan->sources[count]; count++) {
        TRY(make_operand(self, plan->sources[count], &sources[count]));
    }
    count = small(self, count) % (count + 2);
    TRY(make_kernel(self, plan->make));
    TRY(mpsx_kernel_set_label(self->kernel, "a job"));

    mpsx_descriptor result;
    if (!plan->out) {
        TRY(mpsx_kernel_describe_result(self->kernel, sources, count, NULL, &result));
        TRY(make_like(self, &result, out));
    } else if (*plan->out == '=') {
        *out = sources[0];
    } else {
        TRY(make_operand(self, plan->out, out));
    }
    if (!plan->has_gradient) {
        TRY(mpsx_encode(self->buffer, self->kernel, sources, count, *out));
        return MPSX_OK;
    }

    mpsx_array *gradient = *out;
    TRY(mpsx_state_create(self->kernel, sources, count, self->buffer, &self->state));
    TRY(mpsx_encode_with_state(self->buffer, self->kernel, sources, count, gradient, self->state));
    TRY(mpsx_kernel_gradient(small(self, plan->gradient), &self->backward));
    TRY(mpsx_kernel_describe_result(self->backward, sources, count, self->state, &result));
    TRY(make_like(self, &result, out));
    TRY(mpsx_encode_gradient(self->buffer, self->backward, sources, count, gradient, self->state,
                             *out, !rarely(self)));
    return MPSX_OK;
}

static mpsx_status execute(job *self) {
    if (!self->options.as_program && !self->must_not_run) {
        TRY(mpsx_command_buffer_commit(self->buffer));
        return mpsx_command_buffer_wait(self->buffer);
    }
    TRY(mpsx_command_buffer_compile(self->buffer, &self->program));
    if (self->must_not_run) {
        return MPSX_OK;
    }
    TRY(mpsx_program_commit(self->program));
    mpsx_status status = mpsx_program_wait(self->program);
    if (status == MPSX_OK) {
        mpsx_profile_entry entries[2];
        TRY(mpsx_program_profile(self->program, entries,
                                 mpsx_program_command_count(self->program)));
    }
    return status;
}

static mpsx_status run(job *self, uint64_t *checksum) {
    static _Thread_local uint8_t result[8 * MOST_ELEMENTS];
    self->lengths['m'] = number(self, self->options.rows);
    self->lengths['n'] = number(self, 40);
    self->lengths['k'] = number(self, 64);
    self->lengths['g'] = number(self, 2);
    self->lengths['t'] = number(self, 16);
    if (!self->options.queue) {
        TRY(mpsx_queue_create(self->device, &self->queue));
    }
    TRY(mpsx_command_buffer_create(self->queue ? self->queue : self->options.queue, &self->buffer));
    mpsx_array *out = NULL;
    mpsx_status status = encode(self, &recipes[self->options.kind], &out);
    status = status == MPSX_OK ? execute(self) : status;
    if (status != MPSX_OK || self->must_not_run) {
        return status;
    }
    TRY(mpsx_array_read(out, result, host_bytes(out)));
    *checksum = 0;
    for (size_t index = 0, size = host_bytes(out); index < size; index++) {
        *checksum = *checksum * 1000003 + result[index];
    }
    return MPSX_OK;
}

mpsx_status job_run(mpsx_device *device, const job_options *options, uint64_t *checksum) {
    job self = {.device = device, .options = *options};
    mpsx_status status = run(&self, checksum);
    EXPECT(status == MPSX_OK || *mpsx_last_error());
    /* Whatever the others depend on goes first. */
    mpsx_queue_release(self.queue);
    for (int index = 0; index < self.array_count; index++) {
        mpsx_array_release(self.arrays[index]);
    }
    mpsx_kernel_release(self.kernel);
    mpsx_kernel_release(self.backward);
    mpsx_command_buffer_release(self.buffer);
    mpsx_state_release(self.state);
    mpsx_program_release(self.program);
    return status;
}
