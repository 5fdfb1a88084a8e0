/* Gather, its gradient, scatter and embedding. */
#include "cpu/accumulator.h"
#include "cpu/codebook.h"
#include "cpu/indices.h"
#include "cpu/step.h"

#define SCATTERED_ELEMENT_COST 1.5

/* The command with as few axes as will do, and with strides of 0 on the indexed axis of the array
 * that the indices point into, so that a walk leaves that axis to them. */
typedef struct {
    mpsx_cpu_layout layout;
    const mpsx_view *source, *out;
    int32_t axis;
    bool is_last_axis, accumulate;
    int64_t indexed_stride;
    mpsx_cpu_indices indices;
    atomic_bool any_invalid;
    const int64_t *ends, *order; /* see sort_indices */
} index_job;

static void start_job(index_job *job, const mpsx_index_command *command, bool indexes_out) {
    mpsx_view out = command->out, source = command->source;
    while (out.rank - 1 > command->axis && out.shape[out.rank - 1] == 1) {
        source.rank = --out.rank;
    }
    uint32_t kept_apart = 3u << command->axis;
    mpsx_cpu_merge_axes(&job->layout, (const mpsx_view *[]){&out, &source}, 2, kept_apart);
    job->out = &job->layout.views[0];
    job->source = &job->layout.views[1];
    job->axis = job->layout.merged_axis[command->axis];
    job->is_last_axis = job->axis == job->out->rank - 1;
    job->accumulate = command->accumulate;

    int32_t indexed = indexes_out ? 0 : 1;
    job->indexed_stride = job->layout.strides[indexed][job->axis];
    job->layout.strides[indexed][job->axis] = 0;
    atomic_init(&job->any_invalid, false);
    job->indices = mpsx_cpu_indices_of(&command->indices, job->layout.shapes[indexed][job->axis],
                                       true, &job->any_invalid);
}

static double element_cost(const index_job *job) {
    return job->is_last_axis ? SCATTERED_ELEMENT_COST
                             : MPSX_CPU_BYTE_COST * mpsx_item_size(job->out->dtype);
}

#define GATHER(Element)                                                                            \
    for (int64_t at = 0; at < count; at++) {                                                       \
        ((Element *)to)[at * out_stride] =                                                         \
            indices[at] < 0 ? 0 : ((const Element *)from)[indices[at] * stride];                   \
    }

static void gather_elements(const mpsx_cpu_line *out, const mpsx_cpu_line *source, int64_t stride,
                            const int64_t *indices, int64_t count) {
    char *to = mpsx_cpu_line_address(out);
    const char *from = mpsx_cpu_line_address(source);
    int64_t out_stride = out->stride;
    switch (mpsx_item_size(out->dtype)) {
    case 1:
        GATHER(uint8_t)
        break;
    case 2:
        GATHER(uint16_t)
        break;
    case 4:
        GATHER(uint32_t)
        break;
    default:
        GATHER(uint64_t)
    }
}

static void gather_within_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                              int64_t count) {
    const index_job *job = argument;
    mpsx_cpu_line out = mpsx_cpu_view_row(job->out, row->offsets[0]);
    mpsx_cpu_line source = mpsx_cpu_view_row(job->source, row->offsets[1]);
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        int64_t indices[MPSX_CPU_CHUNK], length = mpsx_min(MPSX_CPU_CHUNK, end - start);
        mpsx_cpu_load_indices(indices, &job->indices, start, length);
        mpsx_cpu_line part = mpsx_cpu_line_from(out, start);
        gather_elements(&part, &source, job->indexed_stride, indices, length);
    }
}

static void gather_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                       int64_t count) {
    const index_job *job = argument;
    mpsx_cpu_line out = mpsx_cpu_out_piece(job->out, row, start);
    int64_t position = row->position[job->axis], index = mpsx_cpu_index_at(&job->indices, position);
    if (index < 0) {
        mpsx_cpu_clear_line(&out, count);
        return;
    }
    int64_t upcoming = mpsx_cpu_index_at(
        &job->indices, mpsx_min(position + MPSX_CPU_PREFETCH_ROWS, job->indices.count - 1));
    mpsx_cpu_line source = mpsx_cpu_line_from(
        mpsx_cpu_view_row(job->source, row->offsets[1] + index * job->indexed_stride), start);
    mpsx_cpu_copy_before(&out, &source, count,
                         (mpsx_max(upcoming, 0) - index) * job->indexed_stride);
}

void mpsx_cpu_run_gather(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    index_job job;
    start_job(&job, &step->command->index, false);
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){job.out, job.source}, 2, element_cost(&job),
                      job.is_last_axis ? gather_within_row : gather_row, &job);
    mpsx_cpu_report_indices(&job.indices, context);
}

/* One task does every index for its elements, in order, so that the last of repeats wins. */
static void scatter_rows(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                         int64_t count) {
    const index_job *job = argument;
    mpsx_cpu_line out = mpsx_cpu_line_from(mpsx_cpu_view_row(job->out, row->offsets[1]), start);
    mpsx_cpu_line source =
        mpsx_cpu_line_from(mpsx_cpu_view_row(job->source, row->offsets[0]), start);
    for (int64_t position = 0; position < job->indices.count; position++) {
        int64_t index = mpsx_cpu_index_at(&job->indices, position);
        if (index >= 0) {
            mpsx_cpu_line to = out;
            to.first += index * job->indexed_stride;
            mpsx_cpu_copy_line(&to, &source, count);
        }
        source.first += job->source->strides[job->axis];
    }
}

void mpsx_cpu_run_scatter(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    index_job job;
    start_job(&job, &step->command->index, true);
    job.layout.shapes[1][job.axis] = 1;
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){job.source, job.out}, 2,
                      element_cost(&job) * (double)job.indices.count, scatter_rows, &job);
    mpsx_cpu_report_indices(&job.indices, context);
}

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
    const index_job *job = argument;
    mpsx_cpu_line source = mpsx_cpu_view_row(job->source, row->offsets[1]);
    mpsx_cpu_line whole = mpsx_cpu_view_row(job->out, row->offsets[0]);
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
    const index_job *job = argument;
    int64_t index = row->position[job->axis], source_stride = job->source->strides[job->axis];
    mpsx_cpu_line whole =
        mpsx_cpu_view_row(job->out, row->offsets[0] + index * job->indexed_stride);
    mpsx_cpu_line first = mpsx_cpu_view_row(job->source, row->offsets[1] - index * source_stride);
    if (job->ends[index - 1] == job->ends[index]) {
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        mpsx_cpu_clear_line(&out, job->accumulate ? 0 : count);
        return;
    }
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        mpsx_cpu_accumulator sums;
        mpsx_cpu_accumulator_start(&sums, mpsx_min(MPSX_CPU_CHUNK, end - start));
        for (int64_t next = job->ends[index - 1]; next < job->ends[index]; next++) {
            mpsx_cpu_line source = mpsx_cpu_line_from(first, start);
            source.first += job->order[next] * source_stride;
            mpsx_cpu_accumulator_add(&sums, &source, NULL);
        }
        mpsx_cpu_line out = mpsx_cpu_line_from(whole, start);
        mpsx_cpu_accumulator_finish(&sums, &out, job->accumulate);
    }
}

void mpsx_cpu_run_gather_gradient(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    index_job job;
    start_job(&job, &step->command->index, true);
    int64_t length = job.indices.length, count = job.indices.count;
    if (!mpsx_cpu_reserve(context, (1 + length + 2 * count) * (int64_t)sizeof(int64_t))) {
        return;
    }
    int64_t *ends = (int64_t *)context->shared + 1, *order = ends + length;
    sort_indices(&job.indices, ends, order, order + count);
    job.ends = ends;
    job.order = order;
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){job.out, job.source}, 2,
                      element_cost(&job) * (1 + (double)count / (double)length),
                      job.is_last_axis ? sum_within_row : sum_rows, &job);
    mpsx_cpu_report_indices(&job.indices, context);
}

typedef struct {
    const mpsx_embedding_command *command;
    mpsx_cpu_indices indices;
} embedding_job;

static void embed_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                      int64_t count) {
    const embedding_job *job = argument;
    const mpsx_view *table = &job->command->table;
    mpsx_cpu_line out = mpsx_cpu_out_piece(&job->command->out, row, start);
    int64_t index = mpsx_cpu_index_at(&job->indices, row->position[0]);
    if (index < 0) {
        mpsx_cpu_clear_line(&out, count);
    } else if (job->command->codebook) {
        mpsx_cpu_decode_line(&out, table, job->command->codebook, (int64_t[]){index, start}, 1,
                             count);
    } else {
        mpsx_cpu_line source =
            mpsx_cpu_line_from(mpsx_cpu_view_row(table, index * table->strides[0]), start);
        mpsx_cpu_copy_line(&out, &source, count);
    }
}

void mpsx_cpu_run_embedding(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_embedding_command *command = &step->command->embedding;
    int64_t length = command->table.shape[0];
    if (command->codebook && command->codebook->vector_axis == 0) {
        length *= command->codebook->vector_length;
    }
    atomic_bool any_invalid = false;
    embedding_job job = {command,
                         mpsx_cpu_indices_of(&command->indices, length, false, &any_invalid)};
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&command->out}, 1, 4 * MPSX_CPU_BYTE_COST,
                      embed_row, &job);
    mpsx_cpu_report_indices(&job.indices, context);
}
