/* Gathers, and the gradient of one. */
#include "cpu/access/accumulator.h"
#include "cpu/access/picks.h"
#include "cpu/ops/step.h"

void mpsx_cpu_run_gather(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_move_picks(&step->command->index, false, false, context);
}

void mpsx_cpu_run_gather_along(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_move_picks(&step->command->index, false, true, context);
}

/* In `out`, the stride of `axis` is moved to `indexed_stride`, so that a walk stays at index 0. */
typedef struct {
    mpsx_view source, out;
    int32_t axis;
    bool accumulate;
    int64_t indexed_stride;
    const int64_t *ends, *order;
} gradient_job;

/* A stable counting sort: index j is at positions order[ends[j - 1]] to order[ends[j] - 1]. `ends`
 * has room for an element -1. */
static void sort_indices(const mpsx_cpu_indices *indices, int64_t *ends, int64_t *order,
                         int64_t *values) {
    mpsx_cpu_load_indices(values, indices, 0, indices->count);
    memset(ends - 1, 0, (size_t)(indices->length + 1) * sizeof *ends);
    for (int64_t position = 0; position < indices->count; position++) {
        ends[values[position]]++;
    }
    /* Indices out of range, which are -1, sort first and belong to nothing. */
    for (int64_t index = -1, total = 0; index < indices->length; index++) {
        int64_t count = ends[index];
        ends[index] = total;
        total += count;
    }
    for (int64_t position = 0; position < indices->count; position++) {
        order[ends[values[position]]++] = position;
    }
}

static void sum_within_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                           int64_t count) {
    const gradient_job *job = argument;
    mpsx_cpu_line source = mpsx_cpu_view_row(&job->source, row->offsets[1]);
    mpsx_cpu_line whole = mpsx_cpu_view_row(&job->out, row->offsets[0]);
    whole.stride = job->indexed_stride;
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        float sums[MPSX_CPU_CHUNK];
        if (job->accumulate) {
            mpsx_cpu_load_floats(sums, &out, length);
        }
        for (int64_t at = 0; at < length; at++) {
            double sum = job->accumulate ? sums[at] : 0;
            for (int64_t next = job->ends[start + at - 1]; next < job->ends[start + at]; next++) {
                sum += mpsx_cpu_float_at(&source, source.first + job->order[next] * source.stride);
            }
            sums[at] = (float)sum;
        }
        mpsx_cpu_store_floats(&out, sums, length);
    }
}

static void sum_rows(const void *argument, const mpsx_cpu_walk *row, int64_t start, int64_t count) {
    const gradient_job *job = argument;
    int64_t index = row->position[job->axis], source_stride = job->source.strides[job->axis];
    mpsx_cpu_line whole =
        mpsx_cpu_view_row(&job->out, row->offsets[0] + index * job->indexed_stride);
    mpsx_cpu_line first = mpsx_cpu_view_row(&job->source, row->offsets[1] - index * source_stride);
    if (job->ends[index - 1] == job->ends[index]) {
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        mpsx_cpu_clear_line(&out, job->accumulate ? 0 : count);
        return;
    }
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        mpsx_cpu_accumulator sums;
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        float buffer[MPSX_CPU_CHUNK];
        mpsx_cpu_accumulator_start(&sums, MPSX_REDUCE_SUM, MPSX_FLOAT32, length);
        for (int64_t next = job->ends[index - 1]; next < job->ends[index]; next++) {
            mpsx_cpu_line source = mpsx_cpu_line_from(first, start);
            source.first += job->order[next] * source_stride;
            mpsx_cpu_accumulator_add(&sums, mpsx_cpu_read_floats(&source, length, buffer), length);
        }
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        if (job->accumulate) {
            mpsx_cpu_accumulator_add(&sums, mpsx_cpu_read_floats(&out, length, buffer), length);
        }
        mpsx_cpu_store_floats(&out, (float *)mpsx_cpu_accumulator_finish(&sums), length);
    }
}

void mpsx_cpu_run_gather_gradient(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_index_command *command = &step->command->index;
    int32_t axis = command->axis;
    atomic_bool any_invalid = false;
    int64_t length = command->out.shape[axis], count = command->indices.shape[0];
    mpsx_cpu_indices indices = mpsx_cpu_indices_of(&command->indices, length, true, &any_invalid);
    if (!mpsx_cpu_reserve(context, (1 + length + 2 * count) * (int64_t)sizeof(int64_t))) {
        return;
    }
    int64_t *ends = (int64_t *)context->shared + 1, *order = ends + length;
    sort_indices(&indices, ends, order, order + count);

    gradient_job job = {command->source,
                        command->out,
                        axis,
                        command->accumulate,
                        command->out.strides[axis],
                        ends,
                        order};
    int64_t walked_strides[MPSX_MAX_RANK];
    memcpy(walked_strides, job.out.strides, (size_t)job.out.rank * sizeof(int64_t));
    walked_strides[axis] = 0;
    job.out.strides = walked_strides;
    bool is_last_axis = axis == job.out.rank - 1;
    double cost = is_last_axis ? MPSX_CPU_SCATTERED_ELEMENT_COST
                               : MPSX_CPU_BYTE_COST * mpsx_item_size(job.out.dtype);
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job.out, &job.source}, 2,
                      cost * (1 + (double)count / (double)length),
                      is_last_axis ? sum_within_row : sum_rows, &job);
    mpsx_cpu_report_indices(&indices, context);
}
