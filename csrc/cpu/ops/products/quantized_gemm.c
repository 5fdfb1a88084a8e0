/* Products of many rows, rounded to 8 bits, with quantized columns. The codes stay integers, and
 * are packed one panel at a time so that each lane of a vector has a column. */
#include "cpu/ops/products/quantized.h"

#define FEWEST_ROWS 17
#define SHORTEST_SPAN_SHIFT 5
#define DEPTH MPSX_CPU_ROUNDED_GEMM_DEPTH

static int64_t row_size(int64_t depth) {
    return mpsx_cpu_padded_depth(depth) / 32 * 40;
}

static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    (void)product;
    return rows * row_size(depth);
}

/* Each block of depth has all the slab's rows. */
static char *prepared_row(const mpsx_cpu_slab *slab, int64_t row, mpsx_cpu_range depth) {
    return (char *)slab->prepared + row_size(depth.start - slab->depth.start) * slab->rows.count +
           row_size(depth.count) * (row - slab->rows.start);
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    for (int64_t done = 0; done < slab->depth.count; done += DEPTH) {
        mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, DEPTH);
        for (int64_t row = rows.start; row < rows.start + rows.count; row++) {
            mpsx_cpu_load_activations(scratch, slab->product, row, depth);
            mpsx_cpu_isa.round_blocks(prepared_row(slab, row, depth), scratch, depth.count,
                                      mpsx_bits(slab->product->b.dtype));
        }
    }
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    int64_t width = mpsx_cpu_isa.rounded_gemm_columns;
    float *spans = (float *)((char *)scratch + 2 * DEPTH * width);
    for (int64_t left = 0; left < columns.count; left += width) {
        mpsx_cpu_range panel = mpsx_cpu_part_of(columns, left, width);
        for (int64_t done = 0; done < slab->depth.count; done += DEPTH) {
            mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, DEPTH);
            mpsx_cpu_codes codes = mpsx_cpu_codes_at(b, depth.start, panel.start);
            mpsx_cpu_load_spans(&codes, b, depth, panel, MPSX_CPU_ROW_PER_SPAN, spans);
            mpsx_cpu_block block = mpsx_cpu_block_at(slab, rows, panel, depth);
            block.a = prepared_row(slab, rows.start, depth);
            block.a_stride = row_size(depth.count);
            mpsx_cpu_isa.rounded_gemm(&block, &codes, scratch);
        }
    }
}

#define METHOD(method_name, cost)                                                                  \
    {                                                                                              \
        .name = method_name,                                                                       \
        .row_step = 4,                                                                             \
        .column_step = 32,                                                                         \
        .depth_step = DEPTH,                                                                       \
        .most_columns = 128,                                                                       \
        .most_parts_per_thread = 16,                                                               \
        .weight_cost = 0.05,                                                                       \
        .multiply_add_cost = cost,                                                                 \
        .prepared_size = prepared_size,                                                            \
        .prepare = prepare,                                                                        \
        .multiply = multiply,                                                                      \
    }

const mpsx_cpu_method *mpsx_cpu_quantized_gemm_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method methods[] = {METHOD("q4_fast_gemm", 0.01),
                                              METHOD("q8_fast_gemm", 0.015)};
    if (product->m < FEWEST_ROWS || mpsx_cpu_span_shift(&product->b) < SHORTEST_SPAN_SHIFT ||
        !mpsx_cpu_may_round(product)) {
        return NULL;
    }
    return &methods[!mpsx_is_4bit(product->b.dtype)];
}
