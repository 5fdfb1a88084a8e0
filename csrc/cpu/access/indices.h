/* Reads and checks the indices of gathers, scatters and embeddings. */
#pragma once

#include "cpu/access/line.h"

#define MPSX_CPU_SCATTERED_ELEMENT_COST 1.5

typedef struct {
    mpsx_cpu_line line;
    int64_t count;
    int64_t length; /* of the axis that they index */
    int64_t wrap;   /* what is added to a negative one */
    atomic_bool *any_invalid;
} mpsx_cpu_indices;

/* For a view of shape (I,). */
static inline mpsx_cpu_indices mpsx_cpu_indices_of(const mpsx_view *view, int64_t length,
                                                   bool counts_from_end, atomic_bool *any_invalid) {
    /* An unsigned index that reads as negative is only very large. */
    bool wraps = counts_from_end && mpsx_is_signed_integer(view->dtype);
    return (mpsx_cpu_indices){mpsx_cpu_view_row(view, 0), view->shape[0], length,
                              wraps ? length : 0, any_invalid};
}

/* Loads indices as 0 to `length` - 1, or as -1 where out of range, and returns whether all were in
 * range. Tasks may call it. */
bool mpsx_cpu_load_indices(int64_t *values, const mpsx_cpu_indices *indices, int64_t start,
                           int64_t count);

/* After the tasks: records the first index out of range, if they met any. */
void mpsx_cpu_report_indices(const mpsx_cpu_indices *indices, mpsx_cpu_context *context);

static inline int64_t mpsx_cpu_index_at(const mpsx_cpu_indices *indices, int64_t position) {
    int64_t index;
    mpsx_cpu_load_indices(&index, indices, position, 1);
    return index;
}
