#include "job_parts.h"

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
    {REDUCE, {"fmk"}, .out = NULL},
    {ARGMAX, {"fmk"}, .out = NULL},
    {ROPE, {"f2mk", "im"}, .out = NULL},
    {EMBEDDING, {"im"}, .out = NULL},
    {SCATTER, {"fmk", "im"}, .out = "hnk"},
    {ATTENTION, {"f4mk", "h2nk", "h2nk"}, .out = NULL},
    {ATTENTION, {"f2mk", "f1nk", "f1nk", "im"}, .out = NULL},
    {CUSTOM, {"fmk"}, .out = NULL},
};

const int job_kinds = COUNT(recipes);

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
    if (self->options.kind == JOB_TRACED) {
        *checksum = 0;
        mpsx_status status = job_trace(self->device, &self->kernel);
        return status == MPSX_OK ? job_call_traced(self->device, self->kernel) : status;
    }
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
