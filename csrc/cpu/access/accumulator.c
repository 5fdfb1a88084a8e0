#include "cpu/access/accumulator.h"

#include "core/base/functions.h"
#include "cpu/isa/choice.h"

#define MOST_RECENT_TERMS 256

#define FILL(Element)                                                                              \
    for (int64_t index = 0; index < count; index++) {                                              \
        ((Element *)out)[index] = (Element)bits;                                                   \
    }

void mpsx_cpu_fill(void *out, uint64_t bits, int32_t size, int64_t count) {
    if (size == 1) {
        FILL(uint8_t)
    } else if (size == 2) {
        FILL(uint16_t)
    } else if (size == 4) {
        FILL(uint32_t)
    } else {
        FILL(uint64_t)
    }
}

void mpsx_cpu_combine(mpsx_elementwise function, mpsx_dtype dtype, void *out, const void *a,
                      const void *b, int64_t count) {
    int64_t size = mpsx_item_size(dtype);
    mpsx_cpu_isa.loop_over_rows(&(mpsx_cpu_looped_rows){
        mpsx_cpu_isa.function_loops[function][dtype],
        dtype == MPSX_FLOAT32 ? MPSX_CPU_FLOAT_GROUP : MPSX_CPU_GROUP, .arity = 2, .rows = 1,
        .length = count, .operands = {{out, size, 0}, {(char *)a, size, 0}, {(char *)b, size, 0}}});
}

void mpsx_cpu_accumulator_start(mpsx_cpu_accumulator *results, mpsx_reduction reduction,
                                mpsx_dtype dtype, int64_t length) {
    results->reduction = reduction;
    results->dtype = dtype;
    results->length = length;
    results->recent_count = 0;
    results->has_total = false;
}

static void join(const mpsx_cpu_accumulator *results, char *into, bool is_first, const void *terms,
                 int64_t count) {
    if (!is_first) {
        mpsx_elementwise function = mpsx_reductions[results->reduction].join;
        mpsx_cpu_combine(function, results->dtype, into, into, terms, count);
        return;
    }
    int32_t size = mpsx_item_size(results->dtype);
    memcpy(into, terms, (size_t)(count * size));
    if (count < results->length) {
        mpsx_cpu_fill(into + count * size,
                      mpsx_reduction_identity(results->reduction, results->dtype), size,
                      results->length - count);
    }
}

void mpsx_cpu_accumulator_add(mpsx_cpu_accumulator *results, const void *terms, int64_t count) {
    if (results->recent_count == MOST_RECENT_TERMS) {
        join(results, results->total, !results->has_total, results->recent, results->length);
        results->has_total = true;
        results->recent_count = 0;
    }
    join(results, results->recent, results->recent_count++ == 0, terms, count);
}

char *mpsx_cpu_accumulator_finish(mpsx_cpu_accumulator *results) {
    if (results->has_total) {
        join(results, results->recent, false, results->total, results->length);
    }
    return results->recent;
}
