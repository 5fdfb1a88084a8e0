/* Reductions over trailing axes. */
#include <stdlib.h>

#include "cpu/access/accumulator.h"
#include "cpu/ops/step.h"

#define SHORTEST_ROW 8
#define TERM_COST 0.2

typedef float term_buffers[2][MPSX_CPU_CHUNK];

/* Starts a walk over the first `rank` reduced axes. */
static void start_terms(mpsx_cpu_walk *terms, const mpsx_reduce_command *reduce, int32_t rank) {
    int32_t kept = reduce->out.rank;
    const mpsx_view *b = reduce->b.memory ? &reduce->b : &reduce->a;
    mpsx_cpu_walk_start(terms, rank, reduce->a.shape + kept, 2,
                        (const int64_t *[]){reduce->a.strides + kept, b->strides + kept}, 0);
}

/* Terms along `axis` from element `start`. The two walks together give the line's first element. */
static const float *read_terms(const mpsx_reduce_command *reduce, const mpsx_cpu_walk *result,
                               const mpsx_cpu_walk *terms, int32_t axis, int64_t start,
                               int64_t count, term_buffers buffers) {
    const mpsx_view *views[] = {&reduce->a, &reduce->b};
    const float *values[2] = {NULL, NULL};
    for (int32_t i = 0; i < 2 && views[i]->memory; i++) {
        int64_t offset = result->offsets[1 + i] + terms->offsets[i];
        mpsx_cpu_line line = mpsx_cpu_line_from(mpsx_cpu_view_line(views[i], offset, axis), start);
        values[i] = mpsx_cpu_read_floats(&line, count, buffers[i]);
    }
    if (!values[1]) {
        return values[0];
    }
    mpsx_cpu_isa.elementwise(MPSX_MULTIPLY, buffers[0], values[0], values[1], count);
    return buffers[0];
}

/* Many results at once, a term at a time. */
static void reduce_across(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                          int64_t count) {
    const mpsx_reduce_command *reduce = argument;
    int32_t kept = reduce->out.rank, reduced_rank = reduce->a.rank - kept;
    int64_t term_count = mpsx_shape_size(reduced_rank, reduce->a.shape + kept);
    for (int64_t end = start + count; start < end; start += MPSX_CPU_CHUNK) {
        mpsx_cpu_accumulator results;
        mpsx_cpu_accumulator_start(&results, reduce->reduction,
                                   mpsx_min(MPSX_CPU_CHUNK, end - start));
        mpsx_cpu_walk terms;
        start_terms(&terms, reduce, reduced_rank);
        for (int64_t term = 0; term < term_count; term++, mpsx_cpu_walk_next(&terms)) {
            term_buffers buffers;
            mpsx_cpu_accumulator_add(&results, read_terms(reduce, row, &terms, kept - 1, start,
                                                          results.length, buffers));
        }
        mpsx_cpu_line out = mpsx_cpu_row_from(&reduce->out, row->offsets[0], start);
        mpsx_cpu_accumulator_finish(&results, &out, reduce->accumulate);
    }
}

/* One result at a time, many terms at once. */
static void reduce_along(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const mpsx_reduce_command *reduce = argument;
    int32_t kept = reduce->out.rank, last = reduce->a.rank - 1;
    int64_t row_count = mpsx_shape_size(last - kept, reduce->a.shape + kept),
            length = reduce->a.shape[last];
    const mpsx_view *b = reduce->b.memory ? &reduce->b : &reduce->a;
    mpsx_cpu_walk result, rows;
    mpsx_cpu_walk_start(&result, kept, reduce->out.shape, 3,
                        (const int64_t *[]){reduce->out.strides, reduce->a.strides, b->strides},
                        begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&result)) {
        mpsx_cpu_accumulator total;
        mpsx_cpu_accumulator_start(&total, reduce->reduction, 1);
        start_terms(&rows, reduce, last - kept);
        for (int64_t row = 0; row < row_count; row++, mpsx_cpu_walk_next(&rows)) {
            for (int64_t start = 0; start < length; start += MPSX_CPU_CHUNK) {
                int64_t count = mpsx_min(MPSX_CPU_CHUNK, length - start);
                const float *terms =
                    read_terms(reduce, &result, &rows, last, start, count, scratch);
                mpsx_cpu_accumulator_add(
                    &total, &(float){mpsx_cpu_isa.reduce(reduce->reduction, terms, count)});
            }
        }
        mpsx_cpu_line out = mpsx_cpu_view_row(&reduce->out, result.offsets[0]);
        mpsx_cpu_accumulator_finish(&total, &out, reduce->accumulate);
    }
}

void mpsx_cpu_run_reduce(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_reduce_command *reduce = &step->command->reduce;
    const mpsx_view *a = &reduce->a;
    int32_t kept = reduce->out.rank - 1, last = a->rank - 1;
    int64_t count = mpsx_view_size(&reduce->out);
    double cost = TERM_COST * (double)(mpsx_view_size(a) / count);
    bool goes_along =
        a->shape[kept] < SHORTEST_ROW
            ? a->shape[last] > a->shape[kept]
            : a->shape[last] >= SHORTEST_ROW && llabs(a->strides[last]) < llabs(a->strides[kept]);
    if (goes_along) {
        mpsx_cpu_parallel(context, count, cost, reduce_along, reduce);
    } else {
        mpsx_cpu_for_rows(context, (const mpsx_view *[]){&reduce->out, a, &reduce->b},
                          reduce->b.memory ? 3 : 2, cost, reduce_across, reduce);
    }
}
