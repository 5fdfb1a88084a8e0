/* Products of a few rows with quantized columns, which are read once, where they lie. */
#include "cpu/ops/products/quantized.h"

#define MOST_ROWS MPSX_CPU_QUANTIZED_ROWS
#define MOST_EXACT_ROWS 16

/* How many scales to convert at a time, where they cannot be read in place. */
#define SPANS_AT_ONCE 4096
#define COLUMN_STEP 8

/* The most that any arrangement takes: three digits, and a scale and a sum for four values. */
#define BYTES_PER_ACTIVATION 5

typedef struct {
    mpsx_cpu_arrangement arrangement;
    _Alignas(64) char rows[];
} activations;

static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    (void)product;
    return (int64_t)sizeof(activations) +
           rows * mpsx_cpu_padded_depth(depth) * BYTES_PER_ACTIVATION;
}

static int32_t digits_for(const mpsx_cpu_slab *slab, float *buffer) {
    const mpsx_cpu_product *product = slab->product;
    if (mpsx_cpu_may_round(product)) {
        return 1;
    }
    /* Bytes are cheaper to turn into floats than to multiply by the digits of several rows. */
    if (product->b.codebook->scheme == MPSX_SCHEME_LUT ||
        (!mpsx_is_4bit(product->b.dtype) && product->m > 1)) {
        return 0;
    }
    for (int64_t row = slab->rows.start; row < slab->rows.start + slab->rows.count; row++) {
        mpsx_cpu_load_activations(buffer, product, row, slab->depth);
        if (!mpsx_cpu_isa.suits_digits(buffer, slab->depth.count)) {
            return 0;
        }
    }
    return MPSX_CPU_EXACT_DIGITS;
}

/* `rows` is always all of the slab's, since row_step covers them. */
static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    activations *prepared = slab->prepared;
    int32_t bits = mpsx_bits(b->dtype), digits = digits_for(slab, scratch);
    /* The codes of a lane must share a scale. */
    bool has_wide_steps = bits << mpsx_cpu_span_shift(b) >= 4 * 32;
    prepared->arrangement = (mpsx_cpu_arrangement){bits, digits, has_wide_steps};
    for (int64_t row = 0; row < rows.count; row++) {
        mpsx_cpu_load_activations(scratch, slab->product, rows.start + row, slab->depth);
        mpsx_cpu_isa.arrange(prepared->rows, scratch, slab->depth.count, &prepared->arrangement,
                             row, rows.count);
    }
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    const activations *prepared = slab->prepared;
    float buffer[16];
    const float *table = mpsx_cpu_load_table(buffer, b);
    for (int64_t left = 0; left < columns.count;) {
        mpsx_cpu_range part = mpsx_cpu_part_of(columns, left, columns.count);
        mpsx_cpu_codes codes = mpsx_cpu_codes_at(b, slab->depth.start, part.start);
        codes.table = table;
        part.count = mpsx_cpu_borrow_spans(&codes, b, slab->depth, part);
        if (part.count == 0) {
            int64_t spans = ((slab->depth.count - 1) >> codes.span_shift) + 1;
            part = mpsx_cpu_part_of(
                columns, left, mpsx_round_up(mpsx_divide_up(SPANS_AT_ONCE, spans), COLUMN_STEP));
            mpsx_cpu_load_spans(&codes, b, slab->depth, part, MPSX_CPU_ROW_PER_COLUMN, scratch);
        }
        mpsx_cpu_block block = mpsx_cpu_block_at(slab, rows, part, slab->depth);
        block.a = prepared->rows;
        mpsx_cpu_isa.dot_codes(&block, &codes, &prepared->arrangement);
        left += part.count;
    }
}

#define METHOD(method_name, cost)                                                                  \
    {                                                                                              \
        .name = method_name,                                                                       \
        .row_step = MOST_ROWS,                                                                     \
        .column_step = COLUMN_STEP,                                                                \
        .depth_step = MPSX_CPU_QUANTIZED_DEPTH,                                                    \
        .most_columns = 4096,                                                                      \
        .most_parts_per_thread = 8,                                                                \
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
