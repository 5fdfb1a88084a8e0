#include "cpu/accumulator.h"

#include "cpu/isa.h"

#define MOST_RECENT_TERMS 512

void mpsx_cpu_accumulator_start(mpsx_cpu_accumulator *sums, int64_t length) {
    sums->length = length;
    sums->term_count = 0;
    memset(sums->recent, 0, (size_t)length * sizeof(float));
    memset(sums->total, 0, (size_t)length * sizeof(float));
}

static void add(float *sums, const float *terms, int64_t length) {
    mpsx_cpu_isa.elementwise(MPSX_ADD, sums, sums, terms, length);
}

void mpsx_cpu_accumulator_add(mpsx_cpu_accumulator *sums, const mpsx_cpu_line *terms,
                              const mpsx_cpu_line *factors) {
    float buffers[2][MPSX_CPU_CHUNK];
    const float *values = mpsx_cpu_read_floats(terms, sums->length, buffers[0]);
    if (factors) {
        mpsx_cpu_isa.elementwise(MPSX_MULTIPLY, buffers[0], values,
                                 mpsx_cpu_read_floats(factors, sums->length, buffers[1]),
                                 sums->length);
        values = buffers[0];
    }
    add(sums->recent, values, sums->length);
    if (++sums->term_count % MOST_RECENT_TERMS == 0) {
        add(sums->total, sums->recent, sums->length);
        memset(sums->recent, 0, (size_t)sums->length * sizeof(float));
    }
}

void mpsx_cpu_accumulator_finish(mpsx_cpu_accumulator *sums, const mpsx_cpu_line *out,
                                 bool adds_to_out) {
    add(sums->total, sums->recent, sums->length);
    if (adds_to_out) {
        add(sums->total, mpsx_cpu_read_floats(out, sums->length, sums->recent), sums->length);
    }
    mpsx_cpu_store_floats(out, sums->total, sums->length);
}
