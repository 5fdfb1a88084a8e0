/* Dense products: the packed GEMM's tile, of GEMM_ROWS by GEMM_VECTORS, and small matrices. */

#define GEMM_COLUMNS (GEMM_VECTORS * LANES)

/* Writes or adds a row of `vectors`, of which `columns` lanes count. */
INLINE void put_sums(float *sums, const floats *values, int vectors, int64_t columns,
                     bool accumulates) {
    UNROLL for (int vector = 0; vector < vectors; vector++) {
        int64_t some = columns - vector * LANES;
        if (some > 0) {
            float *address = sums + vector * LANES;
            store_some(address,
                       accumulates ? values[vector] + load_some(address, some) : values[vector],
                       some);
        }
    }
}

static void put_edge_sums(float *sums, const floats *values, int64_t columns, bool accumulates) {
    for (int64_t done = 0; done < columns; done += LANES) {
        put_sums(sums + done, values++, 1, columns - done, accumulates);
    }
}

/* Puts a whole tile's row without a call, and so without taking its values out of registers. */
INLINE void put_tile_row(float *sums, const floats *values, int vectors, int64_t columns,
                         bool accumulates) {
    if (columns >= vectors * LANES) {
        put_sums(sums, values, vectors, vectors * LANES, accumulates);
        return;
    }
    floats spilled[8];
    UNROLL for (int vector = 0; vector < vectors; vector++) {
        spilled[vector] = values[vector];
    }
    put_edge_sums(sums, spilled, columns, accumulates);
}

INLINE void gemm_step(int rows, floats tile[GEMM_ROWS][GEMM_VECTORS], const float *a,
                      int64_t a_stride, const float *b) {
    floats right[GEMM_VECTORS];
    UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
        right[vector] = load(b + vector * LANES);
        KEEP_IN_REGISTER(right[vector]);
    }
    UNROLL for (int row = 0; row < rows; row++) {
        floats left = splat(a[row * a_stride]);
        UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
            add_product(&tile[row][vector], right[vector], left);
        }
    }
}

INLINE void prefetch_sums(int rows, const float *sums, int64_t stride) {
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int column = 0; column < GEMM_COLUMNS; column += 16) {
            __builtin_prefetch(sums + row * stride + column);
        }
        __builtin_prefetch(sums + row * stride + GEMM_COLUMNS - 1);
    }
}

INLINE void gemm_steps(int rows, floats tile[GEMM_ROWS][GEMM_VECTORS], const float *a,
                       int64_t a_stride, const float *b, int64_t begin, int64_t end,
                       const float *upcoming) {
    for (int64_t k = begin; k < end; k += 4) {
        const float *left = a + k, *right = b + k * GEMM_COLUMNS;
        __builtin_prefetch(upcoming + k, 0, 2);
        UNROLL for (int step = 0; step < 4; step++) {
            gemm_step(rows, tile, left + step, a_stride, right + step * GEMM_COLUMNS);
        }
    }
}

INLINE void gemm_tile(int rows, const mpsx_cpu_block *block, int64_t top, int64_t left) {
    int64_t a_stride = block->a_stride;
    const float *a = (const float *)block->a + top * a_stride;
    const float *b = (const float *)block->b + left * MPSX_CPU_GEMM_DEPTH;
    /* Each tile of a panel prefetches one of the rows that follow it. */
    const float *upcoming = a + (rows + left / GEMM_COLUMNS) * a_stride;
    int64_t stride = block->sums_stride, whole = block->depth & -4, late = mpsx_max(whole - 32, 0);
    float *sums = block->sums + top * stride + left;
    floats tile[GEMM_ROWS][GEMM_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
            tile[row][vector] = splat(0);
        }
    }
    /* The sums are prefetched twice, since `b` sweeps them out of the first-level cache. */
    prefetch_sums(rows, sums, stride);
    gemm_steps(rows, tile, a, a_stride, b, 0, late, upcoming);
    prefetch_sums(rows, sums, stride);
    gemm_steps(rows, tile, a, a_stride, b, late, whole, upcoming);
    for (int64_t k = whole; k < block->depth; k++) {
        gemm_step(rows, tile, a + k, a_stride, b + k * GEMM_COLUMNS);
    }
    /* All loads come before any store, which would hold up a load a whole page away. */
    bool adds_first = block->accumulates && left + GEMM_COLUMNS <= block->columns;
    if (adds_first) {
        UNROLL for (int row = 0; row < rows; row++) {
            UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
                tile[row][vector] += load(sums + row * stride + vector * LANES);
            }
        }
    }
    if (block->addends) {
        const float *addends = block->addends + top * block->addends_stride + left;
        UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
            int64_t some = block->columns - left - vector * LANES;
            if (some > 0) {
                UNROLL for (int row = 0; row < rows; row++) {
                    tile[row][vector] +=
                        load_some(addends + row * block->addends_stride + vector * LANES, some);
                }
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        put_tile_row(sums + row * stride, tile[row], GEMM_VECTORS, block->columns - left,
                     block->accumulates && !adds_first);
    }
}

/* On its own, since inside the loops around it GCC runs out of registers. */
static __attribute__((noinline)) void gemm_whole_tile(const mpsx_cpu_block *block, int64_t top,
                                                      int64_t left) {
    gemm_tile(GEMM_ROWS, block, top, left);
}

/* One panel of `a` against every panel of `b`. */
INLINE void gemm_panel(int rows, const mpsx_cpu_block *block, int64_t top) {
    for (int64_t left = 0; left < block->columns; left += GEMM_COLUMNS) {
        if (rows == GEMM_ROWS) {
            gemm_whole_tile(block, top, left);
        } else {
            gemm_tile(rows, block, top, left);
        }
    }
}

/* A panel of one or two rows has too few sums to keep the multipliers busy, so the last few rows
 * are divided to avoid such panels. */
INLINE bool leaves_good_panels(int64_t rows) {
    return rows >= 0 && rows != 1 && rows != 2 && rows != 5;
}

#define FLOATS_PER_LINE 16

INLINE floats splat_pair(const float *pair) {
    typedef uint64_t pairs __attribute__((vector_size(sizeof(floats))));
    uint64_t bits;
    memcpy(&bits, pair, sizeof bits);
    return (floats)((pairs){0} + bits);
}

/* The sum of each pair of lanes, those of `low` first. */
INLINE floats add_neighbours(floats low, floats high) {
    ints evens, is_low;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        evens[lane] = 2 * lane % LANES;
        is_low[lane] = 2 * lane < LANES ? -1 : 0;
    }
    return choose(is_low, spread(low, evens) + spread(low, evens + 1),
                  spread(high, evens) + spread(high, evens + 1));
}

/* One step of the depth, or with `in_pairs` two. */
INLINE void streaming_step(bool in_pairs, floats tile[GEMM_ROWS][GEMM_VECTORS],
                           const float *const a[GEMM_ROWS], const float *b, int64_t k) {
    floats right[GEMM_VECTORS];
    UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
        right[vector] = load(b + k * (GEMM_COLUMNS >> in_pairs) + vector * LANES);
        KEEP_IN_REGISTER(right[vector]);
    }
    UNROLL for (int row = 0; row < GEMM_ROWS; row++) {
        floats left = in_pairs ? splat_pair(a[row] + k) : splat(a[row][k]);
        UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
            add_product(&tile[row][vector], right[vector], left);
        }
    }
}

/* The depth from `first` to `end`. Past the edge, the last row is done again. */
INLINE void streaming_tile(bool in_pairs, bool prefetches, const mpsx_cpu_block *block, int64_t top,
                           int64_t left, int64_t first, int64_t end) {
    const float *a[GEMM_ROWS], *b = (const float *)block->b + left * block->depth;
    floats tile[GEMM_ROWS][GEMM_VECTORS];
    UNROLL for (int row = 0; row < GEMM_ROWS; row++) {
        a[row] = (const float *)block->a + mpsx_min(top + row, block->rows - 1) * block->a_stride;
        UNROLL for (int vector = 0; vector < GEMM_VECTORS; vector++) {
            tile[row][vector] = splat(0);
        }
    }
    int64_t k = first;
    for (; k + FLOATS_PER_LINE <= end; k += FLOATS_PER_LINE) {
        UNROLL for (int step = 0; step < FLOATS_PER_LINE; step++) {
            if (prefetches && step < GEMM_ROWS) {
                __builtin_prefetch((const char *)(a[step] + k) + block->prefetch_distance, 0, 2);
            }
            if (!in_pairs || step % 2 == 0) {
                streaming_step(in_pairs, tile, a, b, k + step);
            }
        }
    }
    for (; k < end; k += 1 + in_pairs) {
        streaming_step(in_pairs, tile, a, b, k);
    }
    UNROLL for (int row = 0; row < GEMM_ROWS; row++) {
        if (top + row < block->rows) {
            int vectors = GEMM_VECTORS >> in_pairs;
            UNROLL for (int vector = 0; vector < GEMM_VECTORS / 2 * in_pairs; vector++) {
                tile[row][vector] =
                    add_neighbours(tile[row][2 * vector], tile[row][2 * vector + 1]);
            }
            put_sums(block->sums + (top + row) * block->sums_stride + left, tile[row], vectors,
                     vectors * LANES, block->accumulates || first > 0);
        }
    }
}

static __attribute__((noinline)) void streaming_panel(const mpsx_cpu_block *restrict block,
                                                      int64_t top, int64_t left) {
    bool in_pairs = mpsx_cpu_holds_pairs(block->columns - left, block->depth, GEMM_COLUMNS);
    int64_t most = MPSX_CPU_GEMM_DEPTH << in_pairs;
    for (int64_t first = 0; first < block->depth; first += most) {
        int64_t end = mpsx_min(first + most, block->depth);
        if (in_pairs) {
            streaming_tile(true, true, block, top, left, first, end);
        } else if (left == 0) {
            streaming_tile(false, true, block, top, left, first, end);
        } else {
            streaming_tile(false, false, block, top, left, first, end);
        }
    }
}

static void streaming_gemm(const mpsx_cpu_block *block) {
    for (int64_t top = 0; top < block->rows; top += GEMM_ROWS) {
        for (int64_t left = 0; left < block->columns; left += GEMM_COLUMNS) {
            streaming_panel(block, top, left);
        }
    }
}

static void gemm(const mpsx_cpu_block *block) {
    int64_t top = 0;
    for (; leaves_good_panels(block->rows - top - GEMM_ROWS); top += GEMM_ROWS) {
        gemm_panel(GEMM_ROWS, block, top);
    }
    for (; leaves_good_panels(block->rows - top - 4) || block->rows - top == 5; top += 4) {
        gemm_panel(4, block, top);
    }
    for (; top + 3 <= block->rows; top += 3) {
        gemm_panel(3, block, top);
    }
    for (; top < block->rows; top++) {
        gemm_panel(1, block, top);
    }
}

/* Defines a function that does `rows` rows of as many columns as a Vector has. */
#define DEFINE_SMALL_TILE(name, Vector)                                                            \
    INLINE void name(int rows, const mpsx_cpu_small_product *product, int64_t top, int64_t left) { \
        const float *a = product->a + top * product->a_row_stride, *b = product->b + left;         \
        Vector sums[4] = {0}, other;                                                               \
        for (int32_t k = 0; k < product->k; k++) {                                                 \
            memcpy(&other, b + k * product->b_stride, sizeof other);                               \
            UNROLL for (int row = 0; row < rows; row++) {                                          \
                sums[row] +=                                                                       \
                    a[row * product->a_row_stride + k * product->a_column_stride] * other;         \
            }                                                                                      \
        }                                                                                          \
        UNROLL for (int row = 0; row < rows; row++) {                                              \
            Vector result = sums[row] * product->alpha;                                            \
            if (product->c) {                                                                      \
                memcpy(&other, product->c + (top + row) * product->c_stride + left, sizeof other); \
                result += other * product->beta;                                                   \
            }                                                                                      \
            *(Vector##_unaligned *)(product->out + (top + row) * product->out_stride + left) =     \
                result;                                                                            \
        }                                                                                          \
    }

typedef floats floats_unaligned __attribute__((aligned(4)));
typedef four_floats four_floats_unaligned __attribute__((aligned(4)));
typedef float float_unaligned;
DEFINE_SMALL_TILE(small_wide_tile, floats)
DEFINE_SMALL_TILE(small_narrow_tile, four_floats)
DEFINE_SMALL_TILE(small_column, float)

INLINE void small_rows(int rows, const mpsx_cpu_small_product *product, int64_t top) {
    int64_t left = 0;
    for (; left + LANES <= product->n; left += LANES) {
        small_wide_tile(rows, product, top, left);
    }
    for (; LANES > 4 && left + 4 <= product->n; left += 4) {
        small_narrow_tile(rows, product, top, left);
    }
    for (; left < product->n; left++) {
        small_column(rows, product, top, left);
    }
}

/* Vectorizing these short loops further would only add setup time. */
#ifndef __clang__
__attribute__((optimize("no-tree-vectorize")))
#endif
static void small_product(const mpsx_cpu_small_product *restrict product) {
    int64_t top = 0;
    for (; top + 4 <= product->m; top += 4) {
        small_rows(4, product, top);
    }
    for (; top < product->m; top++) {
        small_rows(1, product, top);
    }
}

static void scale_add(float *out, float alpha, const float *x, float beta, const float *y,
                      int64_t count) {
    FOR_VECTORS(index, some, count, {
        floats values = load_some(x + index, some) * alpha;
        if (y) {
            values = multiply_add(load_some(y + index, some), splat(beta), values);
        }
        store_some(out + index, values, some);
    });
}
