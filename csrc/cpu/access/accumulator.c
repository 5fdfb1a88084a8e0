#include "cpu/access/accumulator.h"

#include "cpu/isa/choice.h"

#define MOST_RECENT_TERMS 512

void mpsx_cpu_accumulator_start(mpsx_cpu_accumulator *results, mpsx_reduction reduction,
                                int64_t length) {
    results->reduction = reduction;
    results->length = length;
    results->recent_count = 0;
    results->has_total = false;
}

static void join(const mpsx_cpu_accumulator *results, float *into, bool is_first,
                 const float *terms) {
    if (is_first) {
        memcpy(into, terms, (size_t)results->length * sizeof *terms);
    } else {
        mpsx_cpu_isa.combine(results->reduction, into, into, terms, results->length);
    }
}

void mpsx_cpu_accumulator_add(mpsx_cpu_accumulator *results, const float *terms) {
    if (results->recent_count == MOST_RECENT_TERMS) {
        join(results, results->total, !results->has_total, results->recent);
        results->has_total = true;
        results->recent_count = 0;
    }
    join(results, results->recent, results->recent_count++ == 0, terms);
}

void mpsx_cpu_accumulator_finish(mpsx_cpu_accumulator *results, const mpsx_cpu_line *out,
                                 bool includes_out) {
    if (results->has_total) {
        join(results, results->recent, false, results->total);
    }
    if (includes_out) {
        join(results, results->recent, false,
             mpsx_cpu_read_floats(out, results->length, results->total));
    }
    mpsx_cpu_store_floats(out, results->recent, results->length);
}
