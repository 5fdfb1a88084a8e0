/* A few float32 rows against a dense matrix of any float type, with no packing. */

#define GEMV_ROWS 3
#define GEMV_WIDTH 4

/* Writes or adds the sums of four vectors, `apart` from each other, but none from `end` on. */
INLINE void put_dots(float *sums, const floats vectors[4], int64_t apart, int64_t end,
                     bool accumulates) {
    four_floats dots = sum_each(vectors[0], vectors[1], vectors[2], vectors[3]);
    if (apart == 1 && end >= 4) {
        four_floats_unaligned *address = (four_floats_unaligned *)sums;
        *address = accumulates ? *address + dots : dots;
        return;
    }
    UNROLL for (int column = 0; column < 4; column++) {
        int64_t at = column * apart;
        if (at < end) {
            sums[at] = accumulates ? sums[at] + dots[column] : dots[column];
        }
    }
}

INLINE void dot_tile(mpsx_dtype dtype, int rows, const mpsx_cpu_block *block, int64_t top,
                     int64_t left, int64_t apart) {
    const float *a = (const float *)block->a + top * block->a_stride;
    const char *columns[GEMV_WIDTH];
    floats tile[GEMV_ROWS][GEMV_WIDTH];
    UNROLL for (int column = 0; column < GEMV_WIDTH; column++) {
        /* Past the edge, the last column is done again. */
        columns[column] =
            (const char *)block->b + mpsx_min(left + column * apart, block->columns - 1) *
                                         block->b_stride * float_size(dtype);
        UNROLL for (int row = 0; row < rows; row++) {
            tile[row][column] = splat(0);
        }
    }
    /* Memory is fastest when it is prefetched in address order. */
    const char *ahead = columns[0] + block->prefetch_distance;
    bool is_one_run = block->b_stride == block->depth &&
                      block->prefetch_distance > block->depth * float_size(dtype);
    int64_t pace = (is_one_run ? GEMV_WIDTH : 1) * float_size(dtype);
    int64_t gap = (is_one_run ? LANES : apart * block->b_stride) * float_size(dtype);
    FOR_VECTORS(k, some, block->depth, {
        floats x[GEMV_ROWS];
        UNROLL for (int row = 0; row < rows; row++) {
            x[row] = load_some(a + row * block->a_stride + k, some);
        }
        UNROLL for (int column = 0; column < GEMV_WIDTH; column++) {
            __builtin_prefetch(ahead + k * pace + column * gap, 0, 2);
            floats weights = load_as_floats(columns[column], k, dtype, some);
            UNROLL for (int row = 0; row < rows; row++) {
                add_product(&tile[row][column], x[row], weights);
            }
        }
    });
    UNROLL for (int row = 0; row < rows; row++) {
        put_dots(block->sums + (top + row) * block->sums_stride + left, tile[row], apart,
                 block->columns - left, block->accumulates);
    }
}

/* Calls an inline function for each tile of up to GEMV_ROWS rows, with their number a constant. */
#define FOR_ROW_TILES(function, dtype, block, ...)                                                 \
    for (int64_t top = 0; top < (block)->rows; top += GEMV_ROWS) {                                 \
        if ((block)->rows - top >= 3) {                                                            \
            function(dtype, 3, block, top, __VA_ARGS__);                                           \
        } else if ((block)->rows - top == 2) {                                                     \
            function(dtype, 2, block, top, __VA_ARGS__);                                           \
        } else {                                                                                   \
            function(dtype, 1, block, top, __VA_ARGS__);                                           \
        }                                                                                          \
    }

INLINE void dot_columns_of(mpsx_dtype dtype, const mpsx_cpu_block *restrict block) {
    /* Long columns are taken from four places, so that each stream runs on into the next. */
    int64_t tiles = mpsx_divide_up(block->columns, GEMV_WIDTH);
    bool are_long = block->prefetch_distance == 0;
    for (int64_t tile = 0; tile < tiles; tile++) {
        FOR_ROW_TILES(dot_tile, dtype, block, are_long ? tile : tile * GEMV_WIDTH,
                      are_long ? tiles : 1)
    }
}

static void dot_columns(const mpsx_cpu_block *block) {
    WITH_FLOAT_DTYPE(block->b_dtype, dot_columns_of, block);
}

/* `vectors` whole vectors of columns, or one that has `some`. */
INLINE void combine_tile(mpsx_dtype dtype, int rows, const mpsx_cpu_block *block, int64_t top,
                         int64_t left, int vectors, int64_t some) {
    const float *a = (const float *)block->a + top * block->a_stride;
    floats tile[GEMV_ROWS][GEMV_WIDTH] = {0};
    const char *ahead =
        (const char *)block->b + block->prefetch_distance + left * float_size(dtype);
    int64_t pace = block->b_stride * float_size(dtype);
    if (block->b_stride == block->columns && block->prefetch_distance >= pace * block->depth) {
        /* The passes over one run of memory each prefetch a part of the next run, in order. */
        pace = vectors * LANES * float_size(dtype);
        ahead += left * (block->depth - 1) * float_size(dtype);
    }
    for (int64_t k = 0; k < block->depth; k++) {
        floats x[GEMV_ROWS];
        UNROLL for (int row = 0; row < rows; row++) {
            x[row] = splat(a[row * block->a_stride + k]);
        }
        UNROLL for (int line = 0; line < vectors * LANES * float_size(dtype); line += 64) {
            __builtin_prefetch(ahead + k * pace + line, 0, 2);
        }
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            floats weights =
                load_as_floats(block->b, k * block->b_stride + left + vector * LANES, dtype, some);
            UNROLL for (int row = 0; row < rows; row++) {
                add_product(&tile[row][vector], x[row], weights);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        put_sums(block->sums + (top + row) * block->sums_stride + left, tile[row], vectors,
                 vectors * some, block->accumulates);
    }
}

INLINE void combine_rows_of(mpsx_dtype dtype, const mpsx_cpu_block *restrict block) {
    int64_t left = 0;
    for (; left + GEMV_WIDTH * LANES <= block->columns; left += GEMV_WIDTH * LANES) {
        FOR_ROW_TILES(combine_tile, dtype, block, left, GEMV_WIDTH, LANES)
    }
    for (; left < block->columns; left += LANES) {
        FOR_ROW_TILES(combine_tile, dtype, block, left, 1, mpsx_min(LANES, block->columns - left))
    }
}

/* Each row of `b` has loads of its own, which the processor's prefetcher can follow. */
INLINE void combine_band_tile(mpsx_dtype dtype, int rows, const mpsx_cpu_block *block, int64_t top,
                              int64_t columns) {
    const float *a = (const float *)block->a + top * block->a_stride;
    float *sums = block->sums + top * block->sums_stride;
    floats x[GEMV_ROWS][MPSX_CPU_BAND_DEPTH];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int k = 0; k < MPSX_CPU_BAND_DEPTH; k++) {
            x[row][k] = splat(a[row * block->a_stride + k]);
        }
    }
    FOR_VECTORS(left, some, columns, {
        floats totals[GEMV_ROWS] = {0};
        UNROLL for (int k = 0; k < MPSX_CPU_BAND_DEPTH; k++) {
            floats weights = load_as_floats(block->b, k * block->b_stride + left, dtype, some);
            UNROLL for (int row = 0; row < rows; row++) {
                add_product(&totals[row], weights, x[row][k]);
            }
        }
        UNROLL for (int row = 0; row < rows; row++) {
            put_sums(sums + row * block->sums_stride + left, &totals[row], 1, some,
                     block->accumulates);
        }
    });
}

INLINE void combine_band_of(mpsx_dtype dtype, const mpsx_cpu_block *restrict block) {
    FOR_ROW_TILES(combine_band_tile, dtype, block, block->columns)
}

static void combine_rows(const mpsx_cpu_block *block) {
    if (block->depth == MPSX_CPU_BAND_DEPTH && block->prefetch_distance == 0) {
        WITH_FLOAT_DTYPE(block->b_dtype, combine_band_of, block);
    } else {
        WITH_FLOAT_DTYPE(block->b_dtype, combine_rows_of, block);
    }
}
