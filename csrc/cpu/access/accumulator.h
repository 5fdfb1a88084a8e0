/* Reduces many lines of floats, element by element. */
#pragma once

#include "cpu/access/line.h"

/* Recent terms are joined apart from the total, so that long sums lose little to rounding. */
typedef struct {
    float recent[MPSX_CPU_CHUNK], total[MPSX_CPU_CHUNK];
    mpsx_reduction reduction;
    int64_t length, recent_count;
    bool has_total;
} mpsx_cpu_accumulator;

/* For lines of at most MPSX_CPU_CHUNK elements. */
void mpsx_cpu_accumulator_start(mpsx_cpu_accumulator *results, mpsx_reduction reduction,
                                int64_t length);
void mpsx_cpu_accumulator_add(mpsx_cpu_accumulator *results, const float *terms);
/* There must have been a term. With `includes_out`, what `out` holds is one more. */
void mpsx_cpu_accumulator_finish(mpsx_cpu_accumulator *results, const mpsx_cpu_line *out,
                                 bool includes_out);
