/* Null handles, bad enums and sizes that overflow get an error, and leave results alone. */
#include <math.h>
#include <string.h>

#include "job.h"

static int mistakes;

static void report(const char *call, mpsx_status status, bool as_expected) {
    if (!as_expected) {
        fprintf(stderr, "%s gave %d: %s\n", call, status, status ? mpsx_last_error() : "");
        mistakes++;
    }
}

#define FAILS(expected, call)                                                                      \
    do {                                                                                           \
        mpsx_status status = (call);                                                               \
        report(#call, status, status == MPSX_ERROR_##expected && *mpsx_last_error());              \
    } while (0)

/* For where either a bad value or a bad type is a fair answer. */
#define REFUSED(call)                                                                              \
    do {                                                                                           \
        mpsx_status status = (call);                                                               \
        report(#call, status, status == MPSX_ERROR_VALUE || status == MPSX_ERROR_TYPE);            \
    } while (0)

static const mpsx_descriptor square = {MPSX_FLOAT32, 2, {4, 4}};
static const mpsx_quantization affine = {.scheme = MPSX_SCHEME_AFFINE, .dtype = MPSX_UINT4};
static const int64_t fours[MPSX_MAX_RANK] = {4, 4}, steps[MPSX_MAX_RANK] = {4, 1};

static mpsx_device *device;
static mpsx_array *x;
static mpsx_kernel *copy, *backward;
static mpsx_state *state;
static mpsx_command_buffer *buffer;

/* The results of calls that must fail. */
static struct {
    mpsx_device *device;
    mpsx_queue *queue;
    mpsx_array *array;
    mpsx_kernel *kernel;
    mpsx_state *state;
    mpsx_command_buffer *buffer;
    mpsx_program *program;
    mpsx_descriptor descriptor;
    void *native;
    int64_t offset, loans_ended;
    int32_t counts[2];
} out;

static void end_loan(void *context) {
    (void)context;
    out.loans_ended++;
}

static bool never(void) {
    return false;
}

static void null_getters(void) {
    EXPECT(!mpsx_device_kind(NULL) && !mpsx_device_index(NULL) && !mpsx_device_name(NULL));
    EXPECT(!mpsx_device_details(NULL) && !mpsx_device_shares_host_memory(NULL));
    EXPECT(!mpsx_device_allocated_bytes(NULL) && !mpsx_device_queue(NULL));
    EXPECT(!mpsx_queue_device(NULL) && !mpsx_queue_native(NULL));
    EXPECT(!mpsx_array_device(NULL) && !mpsx_array_dtype(NULL) && !mpsx_array_rank(NULL));
    EXPECT(!mpsx_array_shape(NULL) && !mpsx_array_strides(NULL) && !mpsx_array_size(NULL));
    EXPECT(!mpsx_array_is_read_only(NULL) && !mpsx_array_data(NULL));
    EXPECT(!mpsx_command_buffer_device(NULL) && !mpsx_command_buffer_stage(NULL));
    EXPECT(isnan(mpsx_command_buffer_device_time(NULL)) && isnan(mpsx_program_device_time(NULL)));
    EXPECT(!mpsx_program_command_count(NULL));
    mpsx_array_retain(NULL);
    mpsx_kernel_retain(NULL);
    mpsx_queue_release(NULL);
    mpsx_array_release(NULL);
    mpsx_kernel_release(NULL);
    mpsx_state_release(NULL);
    mpsx_command_buffer_release(NULL);
    mpsx_program_release(NULL);
}

static void null_devices_and_arrays(void) {
    float values[16];
    mpsx_loan loan = {.data = values, .release = end_loan};
    REFUSED(mpsx_add_library_directory(NULL));
    REFUSED(mpsx_get_num_threads(NULL));
    REFUSED(mpsx_device_open("cpu", NULL));
    REFUSED(mpsx_device_count(NULL, out.counts));
    REFUSED(mpsx_device_count("cpu", NULL));
    REFUSED(mpsx_device_synchronize(NULL));
    REFUSED(mpsx_queue_create(NULL, &out.queue));
    REFUSED(mpsx_queue_create(device, NULL));
    REFUSED(mpsx_queue_wrap(NULL, NULL, &out.queue));
    REFUSED(mpsx_array_empty(NULL, &square, &out.array));
    REFUSED(mpsx_array_empty(device, NULL, &out.array));
    REFUSED(mpsx_array_zeros(device, &square, NULL));
    REFUSED(mpsx_array_wrap(NULL, &square, &loan, &out.array));
    REFUSED(mpsx_array_wrap(device, NULL, &loan, &out.array));
    REFUSED(mpsx_array_wrap(device, &square, NULL, &out.array));
    REFUSED(mpsx_array_wrap(device, &square, &loan, NULL));
    EXPECT(mpsx_array_wrap(device, &square, &(mpsx_loan){.release = end_loan}, &out.array));
    REFUSED(mpsx_array_wrap_native(NULL, &square, values, 0, NULL, &out.array));
    REFUSED(mpsx_array_wrap_native(device, NULL, values, 0, NULL, &out.array));
    REFUSED(mpsx_array_wrap_native(device, &square, NULL, 0, NULL, &out.array));
    REFUSED(mpsx_array_wrap_native(device, &square, values, 0, NULL, NULL));
    REFUSED(mpsx_array_native(NULL, &out.native, &out.offset));
    REFUSED(mpsx_array_native(x, NULL, &out.offset));
    REFUSED(mpsx_array_native(x, &out.native, NULL));
    REFUSED(mpsx_array_view(NULL, 2, fours, steps, 0, &out.array));
    REFUSED(mpsx_array_view(x, 2, NULL, steps, 0, &out.array));
    REFUSED(mpsx_array_view(x, 2, fours, NULL, 0, &out.array));
    REFUSED(mpsx_array_view(x, 2, fours, steps, 0, NULL));
    REFUSED(mpsx_array_reshape(NULL, 2, fours, &out.array));
    REFUSED(mpsx_array_reshape(x, 2, NULL, &out.array));
    REFUSED(mpsx_array_reshape(x, 2, fours, NULL));
    REFUSED(mpsx_array_transpose(NULL, NULL, &out.array));
    REFUSED(mpsx_array_transpose(x, NULL, NULL));
    REFUSED(mpsx_array_reinterpret(NULL, MPSX_INT32, &out.array));
    REFUSED(mpsx_array_reinterpret(x, MPSX_INT32, NULL));
    REFUSED(mpsx_array_synchronize(NULL));
    REFUSED(mpsx_array_check_written(NULL));
    REFUSED(mpsx_array_export(NULL, NULL));
    REFUSED(mpsx_array_read(NULL, values, sizeof values));
    REFUSED(mpsx_array_read(x, NULL, sizeof values));
    REFUSED(mpsx_array_write(NULL, values, sizeof values));
    REFUSED(mpsx_array_write(x, NULL, sizeof values));
}

static void null_kernel_arguments(void) {
    mpsx_weight weight = {NULL, &x, 1};
    REFUSED(mpsx_kernel_set_label(NULL, "label"));
    REFUSED(mpsx_kernel_identity(NULL));
    REFUSED(mpsx_kernel_reshape(2, NULL, &out.kernel));
    REFUSED(mpsx_kernel_reshape(2, fours, NULL));
    REFUSED(mpsx_kernel_matmul(1, 1, NULL));
    REFUSED(mpsx_kernel_quantized_matmul(NULL, &affine, 1, 0, NULL));
    REFUSED(mpsx_weight_describe(NULL, &out.descriptor));
    REFUSED(mpsx_weight_describe(&weight, NULL));
    REFUSED(mpsx_weight_describe(&(mpsx_weight){NULL, NULL, 1}, &out.descriptor));
    REFUSED(mpsx_weight_describe(&(mpsx_weight){NULL, &out.array, 1}, &out.descriptor));
    REFUSED(mpsx_kernel_linear(NULL, NULL, 0, &out.kernel));
    REFUSED(mpsx_kernel_linear(&weight, NULL, 0, NULL));
    REFUSED(mpsx_kernel_dequantize(NULL, &out.kernel));
    REFUSED(mpsx_kernel_dequantize(&affine, NULL));
    REFUSED(mpsx_kernel_lut_dequantize(NULL));
    REFUSED(mpsx_kernel_vector_lut_dequantize(0, NULL));
    REFUSED(mpsx_kernel_gather(0, NULL));
    REFUSED(mpsx_kernel_strided_slice(NULL, 1, &out.kernel));
    REFUSED(mpsx_kernel_strided_slice(&(mpsx_slice){0, 1, 1}, 1, NULL));
    REFUSED(mpsx_kernel_pad(NULL, &out.kernel));
    REFUSED(mpsx_kernel_elementwise(MPSX_ADD, NULL));
    REFUSED(mpsx_kernel_rms_norm(1, NULL, 0, &out.kernel));
    REFUSED(mpsx_kernel_layer_norm(0, NULL, 0, NULL));
    REFUSED(mpsx_kernel_softmax(0, NULL));
    REFUSED(mpsx_kernel_reduce(MPSX_REDUCE_SUM, NULL, 0, false, NULL));
    REFUSED(mpsx_kernel_argmax(0, false, NULL));
    REFUSED(mpsx_kernel_argmin(0, false, NULL));
    REFUSED(mpsx_kernel_rope(NULL, &out.kernel));
    REFUSED(mpsx_kernel_rope(&(mpsx_rotation){.base = 2}, NULL));
    REFUSED(mpsx_kernel_embedding(NULL, &out.kernel));
    REFUSED(mpsx_kernel_embedding(&weight, NULL));
    REFUSED(mpsx_kernel_scatter(0, NULL));
    REFUSED(mpsx_kernel_attention(NAN, true, NULL));
    REFUSED(mpsx_kernel_paged_attention(NAN, 0, 0, NULL));
    REFUSED(mpsx_kernel_sample(NULL, &out.kernel));
    REFUSED(mpsx_kernel_sample(&(mpsx_sampling){0}, NULL));
    REFUSED(mpsx_kernel_indexed_linear(NULL, MPSX_PRECISION_EXACT, &out.kernel));
    REFUSED(mpsx_kernel_gradient(0, NULL));
    REFUSED(mpsx_kernel_custom(NULL, &(mpsx_custom){.release = end_loan}, &out.kernel));
    REFUSED(mpsx_kernel_custom(device, NULL, &out.kernel));
    REFUSED(mpsx_kernel_custom(device, &(mpsx_custom){.release = end_loan}, &out.kernel));
}

static void null_encode_arguments(void) {
    REFUSED(mpsx_kernel_describe_result(NULL, &x, 1, NULL, &out.descriptor));
    REFUSED(mpsx_kernel_describe_result(copy, NULL, 1, NULL, &out.descriptor));
    REFUSED(mpsx_kernel_describe_result(copy, &out.array, 1, NULL, &out.descriptor));
    REFUSED(mpsx_kernel_describe_result(copy, &x, 1, NULL, NULL));
    REFUSED(mpsx_state_create(NULL, &x, 1, NULL, &out.state));
    REFUSED(mpsx_state_create(copy, NULL, 1, NULL, &out.state));
    REFUSED(mpsx_state_create(copy, &x, 1, NULL, NULL));
    REFUSED(mpsx_command_buffer_create(NULL, &out.buffer));
    REFUSED(mpsx_command_buffer_create(mpsx_device_queue(device), NULL));
    REFUSED(mpsx_encode(NULL, copy, &x, 1, x));
    REFUSED(mpsx_encode(buffer, NULL, &x, 1, x));
    REFUSED(mpsx_encode(buffer, copy, NULL, 1, x));
    REFUSED(mpsx_encode(buffer, copy, &out.array, 1, x));
    REFUSED(mpsx_encode(buffer, copy, &x, 1, NULL));
    REFUSED(mpsx_encode_with_state(buffer, copy, &x, 1, x, NULL));
    REFUSED(mpsx_encode_with_state(buffer, NULL, &x, 1, x, state));
    REFUSED(mpsx_encode_gradient(NULL, backward, &x, 1, x, state, x, false));
    REFUSED(mpsx_encode_gradient(buffer, NULL, &x, 1, x, state, x, false));
    REFUSED(mpsx_encode_gradient(buffer, backward, NULL, 1, x, state, x, false));
    REFUSED(mpsx_encode_gradient(buffer, backward, &x, 1, NULL, state, x, false));
    REFUSED(mpsx_encode_gradient(buffer, backward, &x, 1, x, NULL, x, false));
    REFUSED(mpsx_encode_gradient(buffer, backward, &x, 1, x, state, NULL, false));
    REFUSED(mpsx_command_buffer_commit(NULL));
    REFUSED(mpsx_command_buffer_wait(NULL));
    REFUSED(mpsx_command_buffer_discard(NULL));
    REFUSED(mpsx_command_buffer_compile(NULL, &out.program));
    REFUSED(mpsx_command_buffer_compile(buffer, NULL));
    REFUSED(mpsx_program_commit(NULL));
    REFUSED(mpsx_program_encode_native(NULL, &out));
    REFUSED(mpsx_program_wait(NULL));
    REFUSED(mpsx_program_run(NULL));
    REFUSED(mpsx_program_profile(NULL, NULL, 0));
}

/* `bad` is outside every enum, and is no rank and no count. */
static void bad_enums_and_counts(int32_t bad) {
    mpsx_weight weight = {NULL, &x, 1};
    mpsx_scalar zero = {.dtype = MPSX_INT32};
    EXPECT(!mpsx_dtype_name(bad) && !mpsx_dtype_bits(bad));
    REFUSED(mpsx_array_empty(device, &(mpsx_descriptor){.dtype = bad}, &out.array));
    REFUSED(mpsx_array_empty(device, &(mpsx_descriptor){MPSX_BOOL, .rank = bad}, &out.array));
    REFUSED(mpsx_array_view(x, bad, fours, steps, 0, &out.array));
    REFUSED(mpsx_array_reshape(x, bad, fours, &out.array));
    REFUSED(mpsx_array_transpose(x, (int32_t[]){1, bad}, &out.array));
    REFUSED(mpsx_array_reinterpret(x, bad, &out.array));
    REFUSED(mpsx_kernel_reshape(bad, fours, &out.kernel));
    REFUSED(mpsx_kernel_quantized_matmul(NULL, &affine, 1, bad, &out.kernel));
    REFUSED(mpsx_kernel_linear(&weight, NULL, bad, &out.kernel));
    REFUSED(mpsx_kernel_linear(&(mpsx_weight){NULL, &x, bad}, NULL, 0, &out.kernel));
    REFUSED(mpsx_kernel_dequantize(&(mpsx_quantization){bad, .dtype = MPSX_UINT4}, &out.kernel));
    REFUSED(mpsx_kernel_dequantize(&(mpsx_quantization){1, .dtype = bad}, &out.kernel));
    REFUSED(mpsx_kernel_dequantize(&(mpsx_quantization){1, MPSX_UINT4, .block_rank = bad},
                                   &out.kernel));
    REFUSED(mpsx_kernel_strided_slice(&(mpsx_slice){0, 1, 1}, bad, &out.kernel));
    REFUSED(mpsx_kernel_pad(&(mpsx_padding){.edge_mode = bad, .fill_value = zero}, &out.kernel));
    REFUSED(mpsx_kernel_pad(&(mpsx_padding){.rank = bad, .fill_value = zero}, &out.kernel));
    REFUSED(mpsx_kernel_pad(
        &(mpsx_padding){.edge_mode = MPSX_EDGE_CONSTANT, .fill_value.dtype = bad}, &out.kernel));
    REFUSED(mpsx_kernel_elementwise(bad < 0 ? bad : bad | 0x1000, &out.kernel));
    REFUSED(mpsx_kernel_reduce(bad, NULL, 0, false, &out.kernel));
    REFUSED(mpsx_kernel_reduce(MPSX_REDUCE_SUM, &bad, bad, false, &out.kernel));
    REFUSED(mpsx_kernel_rms_norm(bad, fours, 0, &out.kernel));
    REFUSED(mpsx_kernel_gradient(bad, &out.kernel));
    REFUSED(mpsx_encode(buffer, copy, &x, bad, x));
    REFUSED(mpsx_state_create(copy, &x, bad, NULL, &out.state));
}

static void overflows(int64_t huge) {
    float values[16] = {0};
    mpsx_loan loan = {.data = values, .strides = (int64_t[]){huge, 1}, .release = end_loan};
    FAILS(VALUE, mpsx_array_empty(device, &(mpsx_descriptor){MPSX_INT64, 1, {huge}}, &out.array));
    FAILS(VALUE, mpsx_array_zeros(device, &(mpsx_descriptor){1, 2, {huge, huge}}, &out.array));
    EXPECT(mpsx_array_wrap(device, &square, &loan, &out.array));
    EXPECT(mpsx_array_view(x, 2, fours, loan.strides, 0, &out.array));
    EXPECT(mpsx_array_view(x, 2, fours, steps, huge, &out.array));
    EXPECT(mpsx_array_view(x, 2, (int64_t[]){huge, 4}, (int64_t[]){0, 0}, 0, &out.array));
    FAILS(VALUE, mpsx_array_reshape(x, 3, (int64_t[]){huge, 4, -1}, &out.array));
    FAILS(VALUE, mpsx_array_read(x, values, (size_t)huge));
    FAILS(VALUE, mpsx_array_write(x, values, (size_t)huge));
    mpsx_scalar fill = {.dtype = MPSX_INT32};
    mpsx_padding padding = {.edge_mode = MPSX_EDGE_CONSTANT,
                            .fill_value = fill,
                            .fill_values = &fill,
                            .fill_value_count = huge};
    EXPECT(mpsx_kernel_pad(&padding, &out.kernel));
    mpsx_rotation rotation = {.base = 2, .divisors = (float[]){1}, .divisor_count = huge};
    EXPECT(mpsx_kernel_rope(&rotation, &out.kernel));
}

static void near_misses(void) {
    float values[17] = {0};
    mpsx_loan loan = {.data = (char *)values + 1, .release = end_loan};
    FAILS(BUFFER, mpsx_array_wrap(device, &square, &loan, &out.array));
    loan.data = (void *)(UINTPTR_MAX - 15);
    EXPECT(mpsx_array_wrap(device, &square, &loan, &out.array));
    EXPECT(mpsx_array_view(x, 2, fours, steps, 1, &out.array));
    EXPECT(mpsx_array_view(x, 2, fours, steps, -1, &out.array));
    EXPECT(mpsx_array_view(x, 2, fours, (int64_t[]){4, -1}, 2, &out.array));
    FAILS(VALUE, mpsx_array_transpose(x, (int32_t[]){1, 1}, &out.array));
    FAILS(VALUE, mpsx_array_reshape(x, 2, (int64_t[]){-1, -1}, &out.array));
    FAILS(VALUE, mpsx_array_reshape(x, 2, (int64_t[]){0, -1}, &out.array));
    FAILS(VALUE, mpsx_array_read(x, values, 63));
    FAILS(VALUE, mpsx_kernel_strided_slice(&(mpsx_slice){0, 1, 0}, 1, &out.kernel));
    FAILS(MISUSE, mpsx_command_buffer_wait(buffer));
    EXPECT(mpsx_encode(buffer, backward, &x, 1, x));
    EXPECT(mpsx_encode_gradient(buffer, copy, &x, 1, x, state, x, false));
    /* The CPU has no native objects. */
    EXPECT(mpsx_array_wrap_native(device, &square, values, 0, NULL, &out.array));
    EXPECT(mpsx_array_native(x, &out.native, &out.offset));
    EXPECT(mpsx_queue_wrap(device, values, &out.queue));
    EXPECT(mpsx_device_open("abacus", &out.device));
    EXPECT(mpsx_device_count("abacus", out.counts));
}

static void misused_traces(void) {
    mpsx_array *placeholder, *none = NULL;
    mpsx_kernel *traced;
    FAILS(MISUSE, mpsx_trace_add_argument(x, &placeholder));
    FAILS(MISUSE, mpsx_trace_end(&x, 1, NULL, &traced));
    for (int mistake = 0; mistake < 4; mistake++) {
        OK(mpsx_trace_begin());
        FAILS(MISUSE, mpsx_trace_begin());
        REFUSED(mpsx_trace_add_argument(NULL, &placeholder));
        OK(mpsx_trace_add_argument(x, &placeholder));
        EXPECT(mpsx_is_tracing() && mpsx_array_data(placeholder) == NULL);
        REFUSED(mpsx_trace_end(mistake == 0 ? &none : &placeholder, mistake != 1,
                               mistake == 2 ? copy : NULL, mistake == 3 ? NULL : &traced));
        EXPECT(!mpsx_is_tracing());
        FAILS(MISUSE, mpsx_run(device, copy, &placeholder, 1, &none));
        mpsx_array_release(placeholder);
    }
    OK(job_trace(device, &traced));
    EXPECT(mpsx_kernel_writes_source(traced, 0) && !mpsx_kernel_writes_source(traced, 2));
    REFUSED(mpsx_run(device, traced, &x, 1, &none));
    REFUSED(mpsx_run(device, traced, (mpsx_array *[]){x, x}, 2, &none));
    mpsx_kernel_release(traced);
}

int main(void) {
    EXPECT(mpsx_abi_version() == MPSX_ABI_VERSION);
    EXPECT(mpsx_set_wait_hook(never) == NULL && mpsx_set_wait_hook(NULL) == never);
    OK(mpsx_device_open("cpu", &device));
    OK(mpsx_array_zeros(device, &square, &x));
    OK(mpsx_kernel_strided_slice(&(mpsx_slice){0, 4, 1}, 1, &copy));
    OK(mpsx_kernel_gradient(MPSX_GRADIENT_STRIDED_SLICE, &backward));
    OK(mpsx_state_create(copy, &x, 1, NULL, &state));
    OK(mpsx_command_buffer_create(mpsx_device_queue(device), &buffer));

    null_getters();
    null_devices_and_arrays();
    null_kernel_arguments();
    null_encode_arguments();
    near_misses();
    const int32_t bad[] = {-3, MPSX_MAX_RANK + 1, INT32_MAX, INT32_MIN};
    const int64_t huge[] = {INT64_MAX, INT64_MIN, INT64_C(1) << 62, INT64_C(1) << 61};
    for (int index = 0; index < 4; index++) {
        bad_enums_and_counts(bad[index]);
        overflows(huge[index]);
    }
    EXPECT(memcmp(&out, &(char[sizeof out]){0}, sizeof out) == 0);

    misused_traces();

    mpsx_program *program;
    mpsx_profile_entry entry;
    OK(mpsx_encode(buffer, copy, &x, 1, x));
    OK(mpsx_encode_gradient(buffer, backward, &x, 1, x, state, x, false));
    OK(mpsx_command_buffer_compile(buffer, &program));
    EXPECT(mpsx_program_command_count(program) == 2);
    REFUSED(mpsx_program_profile(program, &entry, 1));
    REFUSED(mpsx_program_profile(program, NULL, 2));
    REFUSED(mpsx_program_explain_step(program, 99, entry.implementation, 9));
    REFUSED(mpsx_program_encode_native(program, NULL));
    EXPECT(mpsx_program_encode_native(program, &entry));
    mpsx_array_release(x);
    mpsx_kernel_release(copy);
    mpsx_kernel_release(backward);
    mpsx_state_release(state);
    mpsx_command_buffer_release(buffer);
    OK(mpsx_program_run(program));
    mpsx_program_release(program);
    EXPECT(mpsx_device_allocated_bytes(device) == 0);
    return mistakes != 0;
}
