/* The GEMM for some rows against float32 columns that are contiguous, as an (N, K) weight's are.
 * The operands swap places: the few rows are packed, and the weight is read once, where it lies. */
#include "cpu/ops/products/product.h"

#define MOST_ROWS 96
/* With those rows, this much of the depth is still one slab. */
#define MOST_DEPTH (1 << 14)
#define BLOCK_COLUMNS 192
#define COLUMNS_AHEAD 12
/* How much of the packed rows every few columns go back to: it stays in the second-level cache. */
#define CACHED_FLOATS (1 << 16)
#define PAIRED_DEPTH 128
#define FLOATS_PER_PAGE 1024

static int64_t padded(int64_t rows) {
    return mpsx_round_up(rows, mpsx_cpu_isa.gemm_columns);
}

static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    (void)product;
    return padded(rows) * depth * (int64_t)sizeof(float);
}

/* The depth is packed in layers of this much. Each has a panel for every few rows. */
static int64_t layer_depth(const mpsx_cpu_slab *slab) {
    return mpsx_round_up(CACHED_FLOATS / padded(slab->rows.count), MPSX_CPU_GEMM_DEPTH);
}

static float *panel_of(const mpsx_cpu_slab *slab, int64_t row, mpsx_cpu_range layer) {
    return (float *)slab->prepared + (layer.start - slab->depth.start) * padded(slab->rows.count) +
           (row - slab->rows.start) * layer.count;
}

static void pack_pairs(float *panel, const mpsx_cpu_matrix *a, mpsx_cpu_range rows,
                       mpsx_cpu_range depth, float *scratch) {
    int64_t width = mpsx_cpu_isa.gemm_columns;
    for (int64_t done = 0; done < depth.count; done += PAIRED_DEPTH) {
        mpsx_cpu_range some = mpsx_cpu_part_of(depth, done, PAIRED_DEPTH);
        mpsx_cpu_load_block(scratch, PAIRED_DEPTH, a, rows, some);
        for (int64_t row = 0; row < rows.count; row++) {
            for (int64_t k = 0; k < some.count; k += 2) {
                memcpy(panel + (done + k) / 2 * width + 2 * row, scratch + row * PAIRED_DEPTH + k,
                       2 * sizeof(float));
            }
        }
    }
}

static void pack_panel(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range layer,
                       float *scratch) {
    int64_t width = mpsx_cpu_isa.gemm_columns;
    float *panel = panel_of(slab, rows.start, layer);
    bool in_pairs = mpsx_cpu_holds_pairs(rows.count, layer.count, width);
    if (rows.count < width >> in_pairs) {
        memset(panel, 0, (size_t)((width >> in_pairs) * layer.count) * sizeof(float));
    }
    if (in_pairs) {
        pack_pairs(panel, &slab->product->a, rows, layer, scratch);
    } else {
        mpsx_cpu_matrix transposed = mpsx_cpu_transposed(slab->product->a);
        mpsx_cpu_load_block(panel, width, &transposed, layer, rows);
    }
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    int64_t width = mpsx_cpu_isa.gemm_columns, depth = layer_depth(slab);
    for (int64_t done = 0; done < slab->depth.count; done += depth) {
        for (int64_t top = 0; top < rows.count; top += width) {
            pack_panel(slab, mpsx_cpu_part_of(rows, top, width),
                       mpsx_cpu_part_of(slab->depth, done, depth), scratch);
        }
    }
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    mpsx_cpu_block block = {
        .a_stride = b->column_stride,
        .prefetch_distance = COLUMNS_AHEAD * b->column_stride * (int64_t)sizeof(float),
        .sums = scratch,
        .sums_stride = padded(rows.count),
        .rows = columns.count,
        .columns = rows.count,
    };
    int64_t depth = layer_depth(slab);
    for (int64_t done = 0; done < slab->depth.count; done += depth) {
        mpsx_cpu_range layer = mpsx_cpu_part_of(slab->depth, done, depth);
        block.a = mpsx_cpu_matrix_address(b, layer.start, columns.start);
        block.b = panel_of(slab, rows.start, layer);
        block.depth = layer.count;
        block.accumulates = done > 0;
        mpsx_cpu_isa.streaming_gemm(&block);
    }
    mpsx_cpu_isa.load_columns(mpsx_cpu_sums_at(slab, rows.start, columns.start), slab->sums_stride,
                              scratch, block.sums_stride, MPSX_FLOAT32, rows.count, columns.count);
}

const mpsx_cpu_method *mpsx_cpu_swapped_gemm_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method method = {
        .name = "swapped_gemm",
        .row_step = 32,
        .column_step = 48,
        .depth_step = MPSX_CPU_GEMM_DEPTH,
        .most_columns = BLOCK_COLUMNS,
        .most_parts_per_thread = 4,
        .weight_cost = 0.1,
        .multiply_add_cost = MPSX_CPU_MULTIPLY_ADD_COST,
        .prepared_size = prepared_size,
        .prepare = prepare,
        .multiply = multiply,
    };
    const mpsx_cpu_matrix *b = &product->b;
    bool has_float_columns =
        !b->codebook && b->dtype == MPSX_FLOAT32 && b->row_stride == 1 && b->column_stride != 0;
    /* AVX-512's tile reads more columns at once than the cache holds, if they are whole pages
     * apart. */
    bool would_collide = mpsx_cpu_isa.lanes == 16 && b->column_stride % FLOATS_PER_PAGE == 0;
    /* Transposing the results must cost much less than transposing the weight would. */
    bool has_few_rows = product->m <= mpsx_min(MOST_ROWS, product->k / 2);
    bool suits = has_float_columns && !would_collide && has_few_rows && !product->a.codebook &&
                 product->k <= MOST_DEPTH;
    return suits ? &method : NULL;
}
