/* Products of a few rows with quantized columns, which are read once, where they lie. */
#include "cpu/quantized.h"

#define MOST_ROWS 24
#define SHORTEST_SPAN_SHIFT 4
/* How many scales to convert at a time: few enough to stay in the first-level cache. */
#define SPANS_AT_ONCE 1024

static mpsx_cpu_arrangement arrangement_of(const mpsx_cpu_product *product) {
    if (!mpsx_cpu_may_round(product)) {
        return MPSX_CPU_EXACT_LANES;
    }
    return mpsx_is_4bit(product->b.dtype) ? MPSX_CPU_ROUNDED_EIGHTS : MPSX_CPU_ROUNDED_FOURS;
}

/* The kernel goes back to the activations for each column, so they must stay in the cache. */
static int64_t block_depth(const mpsx_cpu_slab *slab) {
    int64_t depth = MPSX_CPU_QUANTIZED_DEPTH, rows = mpsx_min(slab->rows.count, 4);
    while (rows * mpsx_cpu_arranged_size(arrangement_of(slab->product), depth) > 16 << 10) {
        depth /= 2;
    }
    return depth;
}

static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    return rows * mpsx_cpu_arranged_row_size(arrangement_of(product), depth);
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    mpsx_cpu_arrange_rows(slab, rows, arrangement_of(slab->product), block_depth(slab), scratch);
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    mpsx_cpu_arrangement arrangement = arrangement_of(slab->product);
    float table[16];
    bool has_table = b->codebook->scheme == MPSX_SCHEME_LUT;
    if (has_table) {
        mpsx_cpu_load_table(table, b);
    }
    int64_t most_depth = block_depth(slab);
    int64_t spans = (mpsx_min(most_depth, slab->depth.count) >> mpsx_cpu_span_shift(b)) + 1;
    int64_t most_columns = mpsx_max(SPANS_AT_ONCE / spans / 4 * 4, 16);
    for (int64_t left = 0; left < columns.count; left += most_columns) {
        mpsx_cpu_range part = mpsx_cpu_part_of(columns, left, most_columns);
        for (int64_t done = 0; done < slab->depth.count; done += most_depth) {
            mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, most_depth);
            mpsx_cpu_codes codes = mpsx_cpu_codes_at(b, depth.start, part.start);
            codes.table = has_table ? table : NULL;
            mpsx_cpu_load_spans(&codes, b, depth, part, MPSX_CPU_ROW_PER_COLUMN, scratch);
            mpsx_cpu_block block = mpsx_cpu_arranged_block(slab, rows, part, depth, arrangement);
            (arrangement == MPSX_CPU_EXACT_LANES ? mpsx_cpu_isa.exact_gemv
                                                 : mpsx_cpu_isa.rounded_gemv)(&block, &codes);
        }
    }
}

#define METHOD(method_name, cost)                                                                  \
    {                                                                                              \
        .name = method_name,                                                                       \
        .row_step = 4,                                                                             \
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
    if (product->m > MOST_ROWS || mpsx_cpu_span_shift(&product->b) < SHORTEST_SPAN_SHIFT) {
        return NULL;
    }
    if (product->b.codebook->scheme == MPSX_SCHEME_LUT) {
        return &lut;
    }
    return &(mpsx_cpu_may_round(product) ? fast : exact)[!mpsx_is_4bit(product->b.dtype)];
}
