/* Adds up many lines of floats, element by element. */
#ifndef MPSX_CPU_ACCUMULATOR_H
#define MPSX_CPU_ACCUMULATOR_H

#include "cpu/line.h"

/* Recent terms are summed apart from the total, so that long sums lose little to rounding. */
typedef struct {
    float recent[MPSX_CPU_CHUNK], total[MPSX_CPU_CHUNK];
    int64_t length, term_count;
} mpsx_cpu_accumulator;

/* For lines of at most MPSX_CPU_CHUNK elements. */
void mpsx_cpu_accumulator_start(mpsx_cpu_accumulator *sums, int64_t length);
/* `factors` may be NULL. */
void mpsx_cpu_accumulator_add(mpsx_cpu_accumulator *sums, const mpsx_cpu_line *terms,
                              const mpsx_cpu_line *factors);
void mpsx_cpu_accumulator_finish(mpsx_cpu_accumulator *sums, const mpsx_cpu_line *out,
                                 bool adds_to_out);

#endif
