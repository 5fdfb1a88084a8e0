#include "cpu/codebook.h"
#include "cpu/step.h"

#define ELEMENT_COST 0.2

/* The destination with `axis` and its last axis exchanged. */
typedef struct {
    const mpsx_dequantize_command *command;
    int32_t axis;
    mpsx_view out;
    int64_t shape[MPSX_CPU_MAX_RANK], strides[MPSX_CPU_MAX_RANK];
} dequantize_job;

static void exchange(int64_t *values, int32_t first, int32_t second) {
    int64_t value = values[first];
    values[first] = values[second];
    values[second] = value;
}

static void dequantize_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                           int64_t count) {
    const dequantize_job *job = argument;
    int64_t position[MPSX_CPU_MAX_RANK];
    memcpy(position, row->position, (size_t)row->rank * sizeof *position);
    position[row->rank] = start;
    exchange(position, job->axis, row->rank);
    mpsx_cpu_line out = mpsx_cpu_line_from(mpsx_cpu_view_row(&job->out, row->offsets[0]), start);
    mpsx_cpu_decode_line(&out, &job->command->codes, job->command->codebook, position, job->axis,
                         count);
}

void mpsx_cpu_run_dequantize(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_dequantize_command *command = &step->command->dequantize;
    const mpsx_view *out = &command->out;
    dequantize_job job = {.command = command, .axis = mpsx_cpu_densest_axis(out), .out = *out};
    memcpy(job.shape, out->shape, (size_t)out->rank * sizeof *job.shape);
    memcpy(job.strides, out->strides, (size_t)out->rank * sizeof *job.strides);
    exchange(job.shape, job.axis, out->rank - 1);
    exchange(job.strides, job.axis, out->rank - 1);
    job.out.shape = job.shape;
    job.out.strides = job.strides;
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job.out}, 1, ELEMENT_COST, dequantize_row,
                      &job);
}
