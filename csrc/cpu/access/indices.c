#include "cpu/access/indices.h"

#define SCATTERED_ELEMENT_COST 1.5

bool mpsx_cpu_load_indices(int64_t *values, const mpsx_cpu_indices *indices, int64_t start,
                           int64_t count) {
    mpsx_cpu_line line = mpsx_cpu_line_from(indices->line, start);
    mpsx_cpu_load_integers(values, &line, count);
    uint64_t length = (uint64_t)indices->length;
    bool all_valid = true;
    for (int64_t position = 0; position < count; position++) {
        if (__builtin_expect((uint64_t)values[position] < length, 1)) {
            continue;
        }
        int64_t index = values[position] < 0 ? values[position] + indices->wrap : -1;
        values[position] = mpsx_max(index, -1);
        all_valid &= index >= 0;
    }
    if (!all_valid) {
        atomic_store_explicit(indices->any_invalid, true, memory_order_relaxed);
    }
    return all_valid;
}

void mpsx_cpu_report_indices(const mpsx_cpu_indices *indices, mpsx_cpu_context *context) {
    if (!atomic_load_explicit(indices->any_invalid, memory_order_relaxed)) {
        return;
    }
    for (int64_t position = 0; position < indices->count; position++) {
        if (mpsx_cpu_index_at(indices, position) < 0) {
            mpsx_cpu_fault(context, mpsx_cpu_integer_at(&indices->line, position));
            return;
        }
    }
}

void mpsx_cpu_start_index_job(mpsx_cpu_index_job *job, const mpsx_index_command *command,
                              bool indexes_out) {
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
    job->element_cost =
        job->is_last_axis ? SCATTERED_ELEMENT_COST : MPSX_CPU_BYTE_COST * mpsx_item_size(out.dtype);
    job->accumulate = command->accumulate;

    int32_t indexed = indexes_out ? 0 : 1;
    job->indexed_stride = job->layout.strides[indexed][job->axis];
    job->layout.strides[indexed][job->axis] = 0;
    atomic_init(&job->any_invalid, false);
    job->indices = mpsx_cpu_indices_of(&command->indices, job->layout.shapes[indexed][job->axis],
                                       true, &job->any_invalid);
}
