/* Reduces many runs of contiguous values, element by element. */
#pragma once

#include "cpu/access/line.h"

#define MPSX_CPU_ACCUMULATOR_BYTES (16 << 10)

/* The dtype in which values of `dtype` are computed. */
static inline mpsx_dtype mpsx_cpu_working_dtype(mpsx_dtype dtype) {
    return mpsx_is_float(dtype) ? MPSX_FLOAT32 : dtype;
}

/* Sets contiguous elements of that many bytes to the low bytes of `bits`. */
void mpsx_cpu_fill(void *out, uint64_t bits, int32_t size, int64_t count);

/* out = function(a, b), for any count and a working dtype that the result has too. */
void mpsx_cpu_combine(mpsx_elementwise function, mpsx_dtype dtype, void *out, const void *a,
                      const void *b, int64_t count);

/* Recent terms are joined apart from the total, so that long sums lose little to rounding. */
typedef struct {
    _Alignas(64) char recent[MPSX_CPU_ACCUMULATOR_BYTES], total[MPSX_CPU_ACCUMULATOR_BYTES];
    mpsx_reduction reduction;
    mpsx_dtype dtype;
    int64_t length, recent_count;
    bool has_total;
} mpsx_cpu_accumulator;

/* `dtype` is a working dtype. */
void mpsx_cpu_accumulator_start(mpsx_cpu_accumulator *results, mpsx_reduction reduction,
                                mpsx_dtype dtype, int64_t length);
/* Joins terms to the first `count` results. */
void mpsx_cpu_accumulator_add(mpsx_cpu_accumulator *results, const void *terms, int64_t count);
/* There must have been a term. The results lie in the accumulator, and may be changed. */
char *mpsx_cpu_accumulator_finish(mpsx_cpu_accumulator *results);
