/* Products of a few rows with a matrix of floats, or of codes in contiguous rows, which is read
 * once, where it lies. */
#include "cpu/ops/products/quantized_rows.h"

#define MOST_DENSE_ROWS 12
/* Against floats in rows that are this wide, it takes a few more. */
#define WIDE_COLUMNS 64
#define MOST_WIDE_ROWS 24
/* Codes cost more to pack for the GEMM, so this method takes more rows of them. */
#define MOST_ROWS 32
/* How much of the left operand a kernel keeps going back to: half of a first-level cache. */
#define CACHED_FLOATS 4096
#define BAND_DEPTH MPSX_CPU_BAND_DEPTH
#define DEPTH_PER_PARTIAL_SUM 2048
#define MOST_COLUMNS 4096
#define DECODED_COLUMNS 512
/* A layer is a range of the depth, with sums of its own. These limit the layers. */
#define MOST_LAYERS 32
#define FEWEST_LAYERS 8
#define THINNEST_LAYER 64
#define MOST_LAYER_SUMS (1 << 20)

#define WEIGHT_COST (3 * MPSX_CPU_BYTE_COST)

static int64_t prepared_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    return mpsx_cpu_has_float_rows(&product->a) ? 0 : rows * depth * (int64_t)sizeof(float);
}

static void prepare(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, void *scratch) {
    (void)scratch;
    if (mpsx_cpu_has_float_rows(&slab->product->a)) {
        return;
    }
    float *values = (float *)slab->prepared + (rows.start - slab->rows.start) * slab->depth.count;
    mpsx_cpu_load_block(values, slab->depth.count, &slab->product->a, rows, slab->depth);
}

/* All but the right operand. */
static mpsx_cpu_block block_of(const mpsx_cpu_slab *slab, mpsx_cpu_range rows,
                               mpsx_cpu_range columns, mpsx_cpu_range depth) {
    const mpsx_cpu_matrix *a = &slab->product->a;
    mpsx_cpu_block block = mpsx_cpu_block_at(slab, rows, columns, depth);
    if (mpsx_cpu_has_float_rows(a)) {
        block.a = mpsx_cpu_matrix_address(a, rows.start, depth.start);
        block.a_stride = a->row_stride;
    } else {
        block.a_stride = slab->depth.count;
        block.a = (float *)slab->prepared + (rows.start - slab->rows.start) * block.a_stride +
                  depth.start - slab->depth.start;
    }
    return block;
}

static void multiply_columns(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                             void *scratch) {
    (void)scratch;
    const mpsx_cpu_matrix *b = &slab->product->b;
    int64_t most_depth = rows.count <= 3 ? CACHED_FLOATS : CACHED_FLOATS / 4;
    for (int64_t done = 0; done < slab->depth.count; done += most_depth) {
        mpsx_cpu_range depth = mpsx_cpu_part_of(slab->depth, done, most_depth);
        mpsx_cpu_block block = block_of(slab, rows, columns, depth);
        block.b = mpsx_cpu_matrix_address(b, depth.start, columns.start);
        block.b_dtype = b->dtype;
        block.b_stride = b->column_stride;
        block.prefetch_distance = mpsx_cpu_prefetch_distance(&block, depth.count);
        mpsx_cpu_isa.dot_columns(&block);
    }
}

/* Decodes a band a piece at a time, so that the floats never leave the first-level cache. */
static void combine_codes(const mpsx_cpu_block *whole, const mpsx_cpu_matrix *b,
                          mpsx_cpu_range band, mpsx_cpu_range columns) {
    _Alignas(64) float decoded[BAND_DEPTH][DECODED_COLUMNS + 16];
    mpsx_cpu_block block = *whole;
    block.b = decoded;
    block.b_stride = MPSX_COUNT_OF(decoded[0]);
    block.b_dtype = MPSX_FLOAT32;
    for (int64_t left = 0; left < columns.count; left += DECODED_COLUMNS) {
        mpsx_cpu_range piece = mpsx_cpu_part_of(columns, left, DECODED_COLUMNS);
        mpsx_cpu_load_block((float *)decoded, block.b_stride, b, band, piece);
        block.columns = piece.count;
        block.sums = whole->sums + left;
        mpsx_cpu_isa.combine_rows(&block);
    }
}

static bool suits_bands(const mpsx_cpu_slab *slab) {
    mpsx_cpu_block left = block_of(slab, slab->rows, slab->columns, slab->depth);
    return mpsx_cpu_suits_bands(&slab->product->b, &left);
}

/* Writes the sums over some of the depth, in rows that are `stride` apart. */
static void sum_rows(const mpsx_cpu_slab *slab, bool in_bands, mpsx_cpu_range columns,
                     mpsx_cpu_range depth, float *sums, int64_t stride) {
    const mpsx_cpu_matrix *b = &slab->product->b;
    int64_t fused = in_bands ? mpsx_cpu_count_band_columns(columns) : 0;
    if (fused > 0) {
        mpsx_cpu_block block = block_of(slab, slab->rows, columns, depth);
        block.sums = sums;
        block.sums_stride = stride;
        mpsx_cpu_combine_bands(block, b, depth, mpsx_cpu_part_of(columns, 0, fused));
        columns = mpsx_cpu_part_of(columns, fused, columns.count);
        sums += fused;
    }
    /* Narrow rows are as good as one stream, however many there are. */
    int64_t band_depth = slab->product->n <= 64 && !b->codebook ? 16 * BAND_DEPTH : BAND_DEPTH;
    for (int64_t top = 0; top < depth.count && columns.count > 0; top += band_depth) {
        mpsx_cpu_range band = mpsx_cpu_part_of(depth, top, band_depth);
        mpsx_cpu_block block = block_of(slab, slab->rows, columns, band);
        block.sums = sums;
        block.sums_stride = stride;
        block.accumulates = top > 0;
        if (b->codebook) {
            combine_codes(&block, b, band, columns);
            continue;
        }
        block.b = mpsx_cpu_matrix_address(b, band.start, columns.start);
        block.b_dtype = b->dtype;
        block.b_stride = b->row_stride;
        block.prefetch_distance = mpsx_cpu_prefetch_distance(&block, columns.count);
        mpsx_cpu_isa.combine_rows(&block);
    }
}

/* Not a multiple of a page, which would put every row in the same cache sets. */
static int64_t stride_for(int64_t columns) {
    return mpsx_round_up(columns, 32) + 16;
}

/* Writes or adds sums that were kept elsewhere, in rows that are `stride` apart. */
static void put_sums(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     const float *kept, int64_t stride, bool accumulates) {
    for (int64_t row = 0; row < rows.count; row++) {
        float *sums = mpsx_cpu_sums_at(slab, rows.start + row, columns.start);
        mpsx_cpu_isa.scale_add(sums, 1, kept + row * stride, 1, accumulates ? sums : NULL,
                               columns.count);
    }
}

/* `rows` is always all of the slab's, since row_step covers them. */
static void multiply_rows(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                          void *scratch) {
    int64_t stride = stride_for(columns.count);
    bool in_bands = suits_bands(slab);
    for (int64_t done = 0; done < slab->depth.count; done += DEPTH_PER_PARTIAL_SUM) {
        sum_rows(slab, in_bands, columns,
                 mpsx_cpu_part_of(slab->depth, done, DEPTH_PER_PARTIAL_SUM), scratch, stride);
        put_sums(slab, rows, columns, scratch, stride, slab->depth.start + done > 0);
    }
}

/* Threads that split the depth read memory in order. Threads that split the columns do not. */
static int64_t layer_count(const mpsx_cpu_product *product) {
    int64_t count = mpsx_min(product->k / (THINNEST_LAYER * product->m), MOST_LAYERS);
    return mpsx_min(count, MOST_LAYER_SUMS / (product->m * stride_for(product->n)));
}

static int64_t layer_depth(const mpsx_cpu_slab *slab) {
    return mpsx_round_up(mpsx_divide_up(slab->depth.count, layer_count(slab->product)), BAND_DEPTH);
}

/* The layers' sums follow the prepared rows. */
static int64_t layer_offset(const mpsx_cpu_product *product, int64_t rows, int64_t depth,
                            int64_t layer) {
    return mpsx_round_up(prepared_size(product, rows, depth), 64) +
           layer * rows * stride_for(product->n) * (int64_t)sizeof(float);
}

static int64_t layered_size(const mpsx_cpu_product *product, int64_t rows, int64_t depth) {
    return layer_offset(product, rows, depth, layer_count(product));
}

static float *layer_sums(const mpsx_cpu_slab *slab, int64_t layer, int64_t column) {
    int64_t offset = layer_offset(slab->product, slab->rows.count, slab->depth.count, layer);
    return (float *)((char *)slab->prepared + offset) + column;
}

static void sum_layers(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const mpsx_cpu_slab *slab = argument;
    bool in_bands = suits_bands(slab);
    int64_t depth = layer_depth(slab);
    for (int64_t layer = begin; layer < end; layer++) {
        for (int64_t left = 0; left < slab->columns.count; left += MOST_COLUMNS) {
            mpsx_cpu_range columns = mpsx_cpu_part_of(slab->columns, left, MOST_COLUMNS);
            sum_rows(slab, in_bands, columns, mpsx_cpu_part_of(slab->depth, layer * depth, depth),
                     layer_sums(slab, layer, columns.start), stride_for(slab->product->n));
        }
    }
}

static void begin_layers(const mpsx_cpu_slab *slab, const mpsx_cpu_context *context) {
    int64_t depth = layer_depth(slab);
    mpsx_cpu_parallel(context, mpsx_divide_up(slab->depth.count, depth),
                      WEIGHT_COST * (double)(depth * slab->columns.count), sum_layers, slab);
}

static void add_layers(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                       void *scratch) {
    (void)scratch;
    int64_t count = mpsx_divide_up(slab->depth.count, layer_depth(slab));
    for (int64_t layer = 0; layer < count; layer++) {
        put_sums(slab, rows, columns, layer_sums(slab, layer, columns.start),
                 stride_for(slab->product->n), slab->depth.start + layer > 0);
    }
}

#define ANY_GEMV                                                                                   \
    .row_step = MOST_ROWS, .weight_cost = WEIGHT_COST,                                             \
    .multiply_add_cost = MPSX_CPU_MULTIPLY_ADD_COST, .prepare = prepare
#define BY_ROWS                                                                                    \
    ANY_GEMV, .name = "gemv_rows", .column_step = 64, .depth_step = DEPTH_PER_PARTIAL_SUM,         \
        .most_columns = MOST_COLUMNS, .most_parts_per_thread = 1

const mpsx_cpu_method *mpsx_cpu_gemv_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method for_columns = {
        ANY_GEMV,
        .name = "gemv_columns",
        .column_step = 4,
        .depth_step = CACHED_FLOATS,
        .most_columns = 256,
        .most_parts_per_thread = 8,
        .prepared_size = prepared_size,
        .multiply = multiply_columns,
    };
    static const mpsx_cpu_method for_rows = {
        BY_ROWS,
        .prepared_size = prepared_size,
        .multiply = multiply_rows,
    };
    static const mpsx_cpu_method for_layers = {
        BY_ROWS,
        .prepared_size = layered_size,
        .begin = begin_layers,
        .multiply = add_layers,
    };
    const mpsx_cpu_matrix *b = &product->b;
    bool has_wide_rows = b->row_stride != 1 && product->n >= WIDE_COLUMNS;
    if (product->m > (b->codebook ? MOST_ROWS : has_wide_rows ? MOST_WIDE_ROWS : MOST_DENSE_ROWS)) {
        return NULL;
    }
    if (!b->codebook && b->row_stride == 1 && product->k > 1) {
        return &for_columns;
    }
    if (b->column_stride != 1) {
        return NULL;
    }
    return layer_count(product) >= FEWEST_LAYERS ? &for_layers : &for_rows;
}
