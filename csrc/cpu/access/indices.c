#include "cpu/access/indices.h"

bool mpsx_cpu_load_indices(int64_t *values, const mpsx_cpu_indices *indices, int64_t start,
                           int64_t count) {
    mpsx_cpu_line line = mpsx_cpu_line_from(indices->line, start);
    mpsx_cpu_load_integers(values, &line, count);
    uint64_t length = (uint64_t)indices->length;
    /* Its top bit is set if any index is negative or too large. This loop vectorizes. */
    uint64_t signs = 0;
    for (int64_t position = 0; position < count; position++) {
        signs |= (uint64_t)values[position] | (length - 1 - (uint64_t)values[position]);
    }
    if (signs >> 63 == 0) {
        return true;
    }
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
    job->out = command->out;
    job->source = command->source;
    job->axis = command->axis;
    job->is_last_axis = job->axis == job->out.rank - 1;
    job->element_cost = job->is_last_axis ? MPSX_CPU_SCATTERED_ELEMENT_COST
                                          : MPSX_CPU_BYTE_COST * mpsx_item_size(job->out.dtype);
    job->accumulate = command->accumulate;

    mpsx_view *indexed = indexes_out ? &job->out : &job->source;
    job->indexed_stride = indexed->strides[job->axis];
    memcpy(job->walked_strides, indexed->strides, (size_t)indexed->rank * sizeof(int64_t));
    job->walked_strides[job->axis] = 0;
    indexed->strides = job->walked_strides;
    atomic_init(&job->any_invalid, false);
    job->indices =
        mpsx_cpu_indices_of(&command->indices, indexed->shape[job->axis], true, &job->any_invalid);
}
