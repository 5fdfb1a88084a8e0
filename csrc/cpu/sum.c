/* Sums over trailing axes, for gradients. */
#include <stdlib.h>

#include "cpu/accumulator.h"
#include "cpu/step.h"

#define SHORTEST_SUMMED_ROW 8
#define TERM_COST 0.2

/* Starts a walk over the first `rank` summed axes. */
static void start_terms(mpsx_cpu_walk *terms, const mpsx_sum_command *sum, int32_t rank) {
    int32_t kept = sum->out.rank;
    const mpsx_view *b = sum->b.memory ? &sum->b : &sum->a;
    mpsx_cpu_walk_start(terms, rank, sum->a.shape + kept, 2,
                        (const int64_t *[]){sum->a.strides + kept, b->strides + kept}, 0);
}

/* The part of a source's line that starts `start` elements after `offset`. */
static mpsx_cpu_line line_of(const mpsx_view *view, int64_t offset, int32_t axis, int64_t start) {
    return mpsx_cpu_line_from(mpsx_cpu_view_line(view, offset, axis), start);
}

/* Many results at once, a term at a time. */
static void sum_across(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                       int64_t count) {
    const mpsx_sum_command *sum = argument;
    int32_t axis = sum->out.rank - 1, summed_rank = sum->a.rank - sum->out.rank;
    int64_t term_count = mpsx_cpu_product_of(sum->a.shape + sum->out.rank, summed_rank);
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        mpsx_cpu_accumulator sums;
        mpsx_cpu_accumulator_start(&sums, mpsx_min(MPSX_CPU_CHUNK, end - start));
        mpsx_cpu_walk terms;
        start_terms(&terms, sum, summed_rank);
        for (int64_t term = 0; term < term_count; term++, mpsx_cpu_walk_next(&terms)) {
            mpsx_cpu_line a = line_of(&sum->a, row->offsets[1] + terms.offsets[0], axis, start), b;
            if (sum->b.memory) {
                b = line_of(&sum->b, row->offsets[2] + terms.offsets[1], axis, start);
            }
            mpsx_cpu_accumulator_add(&sums, &a, sum->b.memory ? &b : NULL);
        }
        mpsx_cpu_line out = line_of(&sum->out, row->offsets[0], axis, start);
        mpsx_cpu_accumulator_finish(&sums, &out, sum->accumulate);
    }
}

static double sum_row(const mpsx_sum_command *sum, int64_t a_offset, int64_t b_offset) {
    int32_t axis = sum->a.rank - 1;
    double total = 0;
    for (int64_t done = 0; done < sum->a.shape[axis]; done += MPSX_CPU_CHUNK) {
        float buffers[2][MPSX_CPU_CHUNK];
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, sum->a.shape[axis] - done);
        mpsx_cpu_line a = line_of(&sum->a, a_offset, axis, done);
        const float *values = mpsx_cpu_read_floats(&a, length, buffers[0]);
        if (sum->b.memory) {
            mpsx_cpu_line b = line_of(&sum->b, b_offset, axis, done);
            mpsx_cpu_isa.elementwise(MPSX_MULTIPLY, buffers[0], values,
                                     mpsx_cpu_read_floats(&b, length, buffers[1]), length);
            values = buffers[0];
        }
        total += mpsx_cpu_isa.sum(values, length);
    }
    return total;
}

/* One result at a time, many terms at once. */
static void sum_along(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const mpsx_sum_command *sum = argument;
    int32_t kept = sum->out.rank, outer_rank = sum->a.rank - kept - 1;
    int64_t row_count = mpsx_cpu_product_of(sum->a.shape + kept, outer_rank);
    const mpsx_view *b = sum->b.memory ? &sum->b : &sum->a;
    mpsx_cpu_walk result, rows;
    mpsx_cpu_walk_start(&result, kept, sum->out.shape, 3,
                        (const int64_t *[]){sum->out.strides, sum->a.strides, b->strides}, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&result)) {
        mpsx_cpu_line out = mpsx_cpu_view_row(&sum->out, result.offsets[0]);
        double total = sum->accumulate ? mpsx_cpu_float_at(&out, out.first) : 0;
        start_terms(&rows, sum, outer_rank);
        for (int64_t row = 0; row < row_count; row++, mpsx_cpu_walk_next(&rows)) {
            total += sum_row(sum, result.offsets[1] + rows.offsets[0],
                             result.offsets[2] + rows.offsets[1]);
        }
        mpsx_cpu_store_floats(&out, &(float){(float)total}, 1);
    }
}

void mpsx_cpu_run_sum(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_sum_command *sum = &step->command->sum;
    const mpsx_view *a = &sum->a;
    int32_t kept = sum->out.rank - 1, last = a->rank - 1;
    int64_t count = mpsx_view_size(&sum->out);
    double cost = TERM_COST * (double)(mpsx_view_size(a) / count);
    bool goes_along = a->shape[kept] < SHORTEST_SUMMED_ROW
                          ? a->shape[last] > a->shape[kept]
                          : a->shape[last] >= SHORTEST_SUMMED_ROW &&
                                llabs(a->strides[last]) < llabs(a->strides[kept]);
    if (goes_along) {
        mpsx_cpu_parallel(context, count, cost, sum_along, sum);
    } else {
        mpsx_cpu_for_rows(context, (const mpsx_view *[]){&sum->out, a, &sum->b},
                          sum->b.memory ? 3 : 2, cost, sum_across, sum);
    }
}
