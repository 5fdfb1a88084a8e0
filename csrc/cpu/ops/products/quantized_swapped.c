/* Products of some rows, rounded to 8 bits, with quantized columns. The operands swap places: each
 * lane of a vector has a row, and the codes are read once, where they lie. */
#include "cpu/ops/products/quantized.h"

/* With more, transposing the codes costs little beside multiplying them. */
#define MOST_ROWS 64
/* With those rows, this much of the depth is still one slab. */
#define MOST_DEPTH (1 << 16)
#define SHORTEST_SPAN_SHIFT 5
#define DEPTH MPSX_CPU_ROUNDED_GEMM_DEPTH
#define BLOCK_COLUMNS 128
#define MOST_LANES 16

static int64_t rounded_size(int64_t depth) {
    return mpsx_divide_up(depth, 32) * 40;
}

static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    (void)product;
    return mpsx_round_up(rows, MOST_LANES) * rounded_size(depth);
}

/* Of the vector's worth of rows that starts with this one. */
static char *dealt_rows(const mpsx_cpu_slab *slab, int64_t row, int64_t done) {
    return (char *)slab->prepared + (row - slab->rows.start) * rounded_size(slab->depth.count) +
           mpsx_cpu_isa.lanes * rounded_size(done);
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    char *rounded = (char *)scratch + DEPTH * sizeof(float);
    for (int64_t top = 0; top < rows.count; top += mpsx_cpu_isa.lanes) {
        mpsx_cpu_range some = mpsx_cpu_part_of(rows, top, mpsx_cpu_isa.lanes);
        for (int64_t done = 0; done < slab->depth.count; done += DEPTH) {
            mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, DEPTH);
            for (int64_t row = 0; row < some.count; row++) {
                mpsx_cpu_load_activations(scratch, slab->product, some.start + row, depth);
                mpsx_cpu_isa.round_blocks(rounded + row * rounded_size(DEPTH), scratch, depth.count,
                                          mpsx_bits(slab->product->b.dtype));
            }
            mpsx_cpu_isa.deal_rows(dealt_rows(slab, some.start, done), rounded, rounded_size(DEPTH),
                                   some.count, depth.count);
        }
    }
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    float *sums = scratch, *spans = sums + MOST_ROWS * mpsx_round_up(columns.count, 16);
    mpsx_cpu_block block = {
        .a_stride = mpsx_cpu_isa.lanes * rounded_size(slab->depth.count),
        .sums_stride = mpsx_round_up(rows.count, mpsx_cpu_isa.lanes),
        .rows = rows.count,
    };
    for (int64_t done = 0; done < slab->depth.count; done += DEPTH) {
        mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, DEPTH);
        block.a = dealt_rows(slab, rows.start, done);
        block.depth = depth.count;
        block.accumulates = done > 0;
        for (int64_t left = 0; left < columns.count; left += block.columns) {
            mpsx_cpu_range part = mpsx_cpu_part_of(columns, left, columns.count);
            mpsx_cpu_codes codes = mpsx_cpu_codes_at(b, depth.start, part.start);
            block.columns = mpsx_cpu_borrow_spans(&codes, b, depth, part);
            if (block.columns == 0) {
                block.columns = part.count;
                mpsx_cpu_load_spans(&codes, b, depth, part, MPSX_CPU_ROW_PER_COLUMN, spans);
            }
            block.sums = sums + left * block.sums_stride;
            mpsx_cpu_isa.swapped_rounded_gemm(&block, &codes);
        }
    }
    mpsx_cpu_isa.load_columns(mpsx_cpu_sums_at(slab, rows.start, columns.start), slab->sums_stride,
                              sums, block.sums_stride, MPSX_FLOAT32, rows.count, columns.count);
}

#define METHOD(method_name, cost)                                                                  \
    {                                                                                              \
        .name = method_name,                                                                       \
        .row_step = MOST_LANES,                                                                    \
        .column_step = 32,                                                                         \
        .depth_step = DEPTH,                                                                       \
        .most_columns = BLOCK_COLUMNS,                                                             \
        .most_parts_per_thread = 8,                                                                \
        .weight_cost = 0.03,                                                                       \
        .multiply_add_cost = cost,                                                                 \
        .prepared_size = prepared_size,                                                            \
        .prepare = prepare,                                                                        \
        .multiply = multiply,                                                                      \
    }

const mpsx_cpu_method *mpsx_cpu_quantized_swapped_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method methods[] = {METHOD("q4_fast_swapped_gemm", 0.006),
                                              METHOD("q8_fast_swapped_gemm", 0.008)};
    /* Empty lanes cost as much as full ones. */
    bool fills_lanes =
        4 * product->m >= 3 * mpsx_round_up(product->m, mpsx_max(mpsx_cpu_isa.lanes, 8));
    if (!fills_lanes || product->m > MOST_ROWS || product->k > MOST_DEPTH ||
        mpsx_cpu_span_shift(&product->b) < SHORTEST_SPAN_SHIFT || !mpsx_cpu_may_round(product)) {
        return NULL;
    }
    return &methods[!mpsx_is_4bit(product->b.dtype)];
}
