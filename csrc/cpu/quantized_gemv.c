/* Products of a few rows with quantized columns, which are read once, where they lie. */
#include <math.h>

#include "cpu/quantized.h"

#define MOST_ROWS 24
#define MOST_EXACT_ROWS 6

#define CACHED_BYTES (20 << 10)

/* How many scales to convert at a time: few enough to stay in the first-level cache. */
#define SPANS_AT_ONCE 1024

/* The arrangement to use unless the activations are extreme. It is also the largest. */
static mpsx_cpu_arrangement usual_arrangement(const mpsx_cpu_product *product) {
    if (product->b.codebook->scheme == MPSX_SCHEME_LUT) {
        return MPSX_CPU_PLAIN_WORDS;
    }
    return mpsx_cpu_may_round(product) ? MPSX_CPU_ROUNDED_WORDS : MPSX_CPU_FACTORED_WORDS;
}

/* Taking the scale out of a sum would turn an infinity into NaN, and could overflow.
 */
static bool has_extreme_rows(const mpsx_cpu_slab *slab, float *buffer) {
    for (int64_t row = 0; row < slab->rows.count; row++) {
        mpsx_cpu_load_block(buffer, 0, &slab->product->a, mpsx_cpu_part_of(slab->rows, row, 1),
                            slab->depth);
        if (!isfinite(mpsx_cpu_isa.sum_squares(buffer, 0, slab->depth.count))) {
            return true;
        }
    }
    return false;
}

/* The kernel goes back to the activations for each column, so they must stay in the cache. */
static int64_t block_depth(const mpsx_cpu_slab *slab, mpsx_cpu_arrangement arrangement) {
    int64_t depth = MPSX_CPU_QUANTIZED_DEPTH, rows = mpsx_min(slab->rows.count, 4);
    while (rows * mpsx_cpu_arranged_size(arrangement, &slab->product->b, depth) > CACHED_BYTES) {
        depth /= 2;
    }
    return depth;
}

static int64_t arranged_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    return rows * mpsx_cpu_arranged_size(usual_arrangement(product), &product->b, depth);
}

/* The arranged rows are followed by which arrangement they are in. */
static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    return arranged_size(product, rows, depth) + (int64_t)sizeof(mpsx_cpu_arrangement);
}

static mpsx_cpu_arrangement *chosen_arrangement(const mpsx_cpu_slab *slab) {
    int64_t offset = arranged_size(slab->product, slab->rows.count, slab->depth.count);
    return (mpsx_cpu_arrangement *)((char *)slab->prepared + offset);
}

/* There is only one step of rows, so it gets them all. */
static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    mpsx_cpu_arrangement arrangement = usual_arrangement(slab->product);
    if (arrangement == MPSX_CPU_FACTORED_WORDS && has_extreme_rows(slab, scratch)) {
        arrangement = MPSX_CPU_PLAIN_WORDS;
    }
    *chosen_arrangement(slab) = arrangement;
    mpsx_cpu_arrange_rows(slab, rows, arrangement, block_depth(slab, arrangement), scratch);
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    mpsx_cpu_arrangement arrangement = *chosen_arrangement(slab);
    float buffer[16];
    const float *table = mpsx_cpu_load_table(buffer, b);
    int64_t most_depth = block_depth(slab, arrangement);
    int64_t spans = (mpsx_min(most_depth, slab->depth.count) >> mpsx_cpu_span_shift(b)) + 1;
    int64_t most_columns = mpsx_max(SPANS_AT_ONCE / spans / 4 * 4, 16);
    for (int64_t left = 0; left < columns.count; left += most_columns) {
        mpsx_cpu_range part = mpsx_cpu_part_of(columns, left, most_columns);
        for (int64_t done = 0; done < slab->depth.count; done += most_depth) {
            mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, most_depth);
            mpsx_cpu_codes codes = mpsx_cpu_codes_at(b, depth.start, part.start);
            codes.table = table;
            mpsx_cpu_load_spans(&codes, b, depth, part, MPSX_CPU_ROW_PER_COLUMN, scratch);
            mpsx_cpu_block block = mpsx_cpu_arranged_block(slab, rows, part, depth, arrangement);
            mpsx_cpu_isa.dot_codes(&block, &codes, arrangement);
        }
    }
}

#define METHOD(method_name, cost)                                                                  \
    {                                                                                              \
        .name = method_name,                                                                       \
        .row_step = MOST_ROWS,                                                                     \
        .column_step = 4,                                                                          \
        .depth_step = MPSX_CPU_QUANTIZED_DEPTH,                                                    \
        .most_columns = 4096,                                                                      \
        .most_parts_per_thread = 32,                                                               \
        .weight_cost = 0.03,                                                                       \
        .multiply_add_cost = cost,                                                                 \
        .prepared_size = prepared_size,                                                            \
        .prepare = prepare,                                                                        \
        .multiply = multiply,                                                                      \
    }

const mpsx_cpu_method *mpsx_cpu_quantized_gemv_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method lut = METHOD("lut4_gemv", 0.04);
    static const mpsx_cpu_method exact[] = {METHOD("q4_gemv", 0.03), METHOD("q8_gemv", 0.03)};
    static const mpsx_cpu_method fast[] = {METHOD("q4_fast_gemv", 0.015),
                                           METHOD("q8_fast_gemv", 0.02)};
    if (!product->b.codebook) {
        return NULL;
    }
    int64_t most_rows = mpsx_cpu_may_round(product) ? MOST_ROWS : MOST_EXACT_ROWS;
    if (product->m > most_rows || mpsx_cpu_span_shift(&product->b) < MPSX_CPU_SHORTEST_SPAN_SHIFT) {
        return NULL;
    }
    if (product->b.codebook->scheme == MPSX_SCHEME_LUT) {
        return &lut;
    }
    return &(mpsx_cpu_may_round(product) ? fast : exact)[!mpsx_is_4bit(product->b.dtype)];
}
