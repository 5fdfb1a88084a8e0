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
