/* Matrices that are given by tables of offsets, which is what an image's windows are. */

#define GATHERED_ROWS 6
#define GATHERED_VECTORS (GEMM_ROWS * GEMM_VECTORS >= 24 ? 4 : 2)
/* Rows that are contiguous are moved in bands of this many, across all of the panels. */
#define GATHERED_BAND 16

INLINE void store_as_dtype(void *base, int64_t index, mpsx_dtype dtype, floats values,
                           int64_t count) {
    if (dtype == MPSX_FLOAT32) {
        store_some((float *)base + index, values, count);
        return;
    }
    uint16_t padded[LANES], *out = (uint16_t *)base + index;
    if (dtype == MPSX_FLOAT16) {
        store_float16(count < LANES ? padded : out, values);
    } else {
        store_bfloat16(count < LANES ? padded : out, values);
    }
    if (count < LANES) {
        memcpy(out, padded, (size_t)count * sizeof *out);
    }
}

/* Up to LANES rows of up to one vector of columns, and where they lie on both sides. */
typedef struct {
    char *address;
    const int64_t *rows, *columns;
    float *values;
    int64_t width, top, left;
} square;

INLINE void load_square(mpsx_dtype dtype, int64_t rows, int64_t columns, square at,
                        bool has_adjacent_columns, bool adds) {
    floats tile[LANES];
    if (has_adjacent_columns) {
        UNROLL for (int row = 0; row < LANES; row++) {
            tile[row] = row < rows ? load_as_floats(at.address, at.rows[row] + at.columns[0], dtype,
                                                    columns)
                                   : splat(0);
        }
    } else if (mpsx_cpu_are_adjacent(at.rows, rows)) {
        UNROLL for (int column = 0; column < LANES; column++) {
            tile[column] =
                column < columns
                    ? load_as_floats(at.address, at.rows[0] + at.columns[column], dtype, rows)
                    : splat(0);
        }
        transpose(tile);
    } else {
        char elements[LANES][LANES * sizeof(float)] = {0};
        size_t size = (size_t)float_size(dtype);
        for (int64_t row = 0; row < rows; row++) {
            const char *first = at.address + at.rows[row] * (int64_t)size;
            for (int64_t column = 0; column < columns; column++) {
                memcpy(&elements[row][(size_t)column * size],
                       first + at.columns[column] * (int64_t)size, size);
            }
        }
        UNROLL for (int row = 0; row < LANES; row++) {
            tile[row] = load_as_floats(elements[row], 0, dtype, LANES);
        }
    }
    UNROLL for (int row = 0; row < LANES; row++) {
        if (row < rows) {
            float *values = at.values + row * at.width;
            store(values, adds ? load(values) + tile[row] : tile[row]);
        }
    }
}

INLINE floats finish_row(floats values, const mpsx_cpu_finish *finish, int64_t row,
                         floats addends) {
    values = finish->row_divisors ? values / finish->row_divisors[row] : values;
    values += finish->row_addends ? splat(finish->row_addends[row]) : addends;
    return finish->rectifies ? maximum(splat(0), values) : values;
}

INLINE void store_square(mpsx_dtype dtype, int64_t rows, int64_t columns, square at,
                         bool has_adjacent_columns, mpsx_cpu_finish finish) {
    /* Only the negative zero changes nothing when it is added. */
    floats addends =
        finish.column_addends ? load_some(finish.column_addends + at.left, columns) : splat(-0.0f);
    floats tile[LANES];
    UNROLL for (int row = 0; row < LANES; row++) {
        tile[row] = row < rows ? finish_row(load(at.values + row * at.width), &finish, at.top + row,
                                            addends)
                               : splat(0);
    }
    if (has_adjacent_columns) {
        UNROLL for (int row = 0; row < LANES; row++) {
            if (row < rows) {
                store_as_dtype(at.address, at.rows[row] + at.columns[0], dtype, tile[row], columns);
            }
        }
    } else if (mpsx_cpu_are_adjacent(at.rows, rows)) {
        transpose(tile);
        UNROLL for (int column = 0; column < LANES; column++) {
            if (column < columns) {
                store_as_dtype(at.address, at.rows[0] + at.columns[column], dtype, tile[column],
                               rows);
            }
        }
    } else {
        _Alignas(float) char elements[LANES][LANES * sizeof(float)];
        size_t size = (size_t)float_size(dtype);
        UNROLL for (int row = 0; row < LANES; row++) {
            store_as_dtype(elements[row], 0, dtype, tile[row], LANES);
        }
        for (int64_t column = 0; column < columns; column++) {
            char *first = at.address + at.columns[column] * (int64_t)size;
            for (int64_t row = 0; row < rows; row++) {
                memcpy(first + at.rows[row] * (int64_t)size, &elements[row][(size_t)column * size],
                       size);
            }
        }
    }
}

/* Stores with `finish`, and loads without. */
INLINE void move_square(mpsx_dtype dtype, int64_t rows, int64_t columns, square at,
                        bool has_adjacent_columns, bool adds, const mpsx_cpu_finish *finish) {
    if (finish) {
        store_square(dtype, rows, columns, at, has_adjacent_columns, *finish);
    } else {
        load_square(dtype, rows, columns, at, has_adjacent_columns, adds);
    }
}

static __attribute__((noinline)) void move_edge(mpsx_dtype dtype, int64_t rows, int64_t columns,
                                                const square *at, bool has_adjacent_columns,
                                                bool adds, const mpsx_cpu_finish *finish) {
    move_square(dtype, rows, columns, *at, has_adjacent_columns, adds, finish);
}

INLINE void move_gathered(mpsx_dtype dtype, mpsx_cpu_panels panels, mpsx_cpu_gathered matrix,
                          bool adds, const mpsx_cpu_finish *finish) {
    bool by_bands = mpsx_cpu_are_adjacent(matrix.columns, mpsx_min(panels.columns, LANES));
    int64_t band = by_bands ? GATHERED_BAND : panels.rows;
    for (int64_t first = 0; first < panels.rows; first += band) {
        float *panel = panels.values;
        for (int64_t left = 0, inside = 0; left < panels.columns; left += LANES, inside += LANES) {
            if (inside == panels.width) {
                panel += panels.stride;
                inside = 0;
            }
            int64_t columns = mpsx_min(LANES, panels.columns - left);
            bool is_adjacent = columns == LANES
                                   ? mpsx_cpu_are_adjacent(matrix.columns + left, LANES)
                                   : mpsx_cpu_are_adjacent(matrix.columns + left, columns);
            for (int64_t top = first; top < mpsx_min(first + band, panels.rows); top += LANES) {
                square at = {matrix.address,
                             matrix.rows + top,
                             matrix.columns + left,
                             panel + top * panels.width + inside,
                             panels.width,
                             top,
                             left};
                if (columns == LANES && top + LANES <= panels.rows) {
                    move_square(dtype, LANES, LANES, at, is_adjacent, adds, finish);
                } else {
                    square edge = at;
                    move_edge(dtype, mpsx_min(LANES, panels.rows - top), columns, &edge,
                              is_adjacent, adds, finish);
                }
            }
        }
    }
}

static void load_gathered(const mpsx_cpu_panels *panels, const mpsx_cpu_gathered *matrix,
                          bool adds) {
    WITH_FLOAT_DTYPE(matrix->dtype, move_gathered, *panels, *matrix, adds, NULL);
}

static void store_gathered(const mpsx_cpu_gathered *matrix, const mpsx_cpu_panels *panels,
                           const mpsx_cpu_finish *finish) {
    mpsx_cpu_finish own = *finish;
    WITH_FLOAT_DTYPE(matrix->dtype, move_gathered, *panels, *matrix, false, &own);
}

typedef floats gathered_sums[GATHERED_ROWS][GATHERED_VECTORS];

#define FOR_TILE(row, vector)                                                                      \
    UNROLL for (int row = 0; row < rows; row++)                                                    \
        UNROLL for (int vector = 0; vector < vectors; vector++)

INLINE float *gathered_address(const mpsx_cpu_gathered *matrix, int64_t row, int64_t column) {
    return (float *)matrix->address + matrix->rows[row] + matrix->columns[column];
}

/* Rows past the `last` repeat it. All loads come first, since `out` may be the residual. */
INLINE void finish_tile(int rows, int vectors, gathered_sums tile,
                        const mpsx_cpu_gathered_product *product, int64_t top, int64_t last,
                        int64_t left) {
    const mpsx_cpu_finish *finish = &product->finish;
    if (product->residual.address) {
        FOR_TILE(row, vector) {
            tile[row][vector] +=
                load(gathered_address(&product->residual, mpsx_min(top + row, last), left) +
                     vector * LANES);
        }
    }
    if (finish->column_addends) {
        FOR_TILE(row, vector) {
            tile[row][vector] += load(finish->column_addends + left + vector * LANES);
        }
    } else if (finish->row_addends) {
        FOR_TILE(row, vector) {
            tile[row][vector] += splat(finish->row_addends[mpsx_min(top + row, last)]);
        }
    }
    if (finish->rectifies) {
        FOR_TILE(row, vector) {
            tile[row][vector] = maximum(splat(0), tile[row][vector]);
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        if (top + row <= last) {
            float *out = gathered_address(&product->out, top + row, left);
            UNROLL for (int vector = 0; vector < vectors; vector++) {
                store(out + vector * LANES, tile[row][vector]);
            }
        }
    }
}

INLINE void gathered_step(int rows, int vectors, gathered_sums tile, const float *const *a,
                          int64_t offset, const float *b) {
    floats right[GATHERED_VECTORS];
    UNROLL for (int vector = 0; vector < vectors; vector++) {
        right[vector] = load(b + vector * LANES);
        KEEP_IN_REGISTER(right[vector]);
    }
    UNROLL for (int row = 0; row < rows; row++) {
        floats left = splat(a[row][offset]);
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            add_product(&tile[row][vector], right[vector], left);
        }
    }
}

INLINE void gathered_tile(int rows, int vectors, const mpsx_cpu_gathered_product *product,
                          int64_t top, int64_t panel) {
    gathered_sums tile;
    const float *a[GATHERED_ROWS], *b = product->b.values + panel * product->b.stride;
    const int64_t *offsets = product->a.columns, *end = offsets + product->b.rows;
    int64_t last = product->sums.rows - 1;
    UNROLL for (int row = 0; row < rows; row++) {
        a[row] = (const float *)product->a.address + product->a.rows[mpsx_min(top + row, last)];
    }
    FOR_TILE(row, vector) {
        tile[row][vector] = splat(0);
    }
    mpsx_cpu_wanted_lines *wanted = product->wanted;
    for (; end - offsets >= MPSX_CPU_PACED_STEPS; offsets += MPSX_CPU_PACED_STEPS) {
        int64_t line = wanted->count, stop = wanted->count = mpsx_max(line - wanted->pace, 0);
        while (line > stop) {
            __builtin_prefetch(wanted->lines[--line], 0, 2);
        }
        UNROLL for (int step = 0; step < MPSX_CPU_PACED_STEPS; step++, b += vectors * LANES) {
            gathered_step(rows, vectors, tile, a, offsets[step], b);
        }
    }
    for (; offsets < end; offsets++, b += vectors * LANES) {
        gathered_step(rows, vectors, tile, a, *offsets, b);
    }

    float *sums =
        product->sums.values + panel * product->sums.stride + top * GATHERED_VECTORS * LANES;
    if (product->accumulates) {
        FOR_TILE(row, vector) {
            if (top + row <= last) {
                tile[row][vector] += load(sums + (row * GATHERED_VECTORS + vector) * LANES);
            }
        }
    }
    if (product->out.address) {
        finish_tile(rows, vectors, tile, product, top, last, panel * GATHERED_VECTORS * LANES);
        return;
    }
    FOR_TILE(row, vector) {
        if (top + row <= last) {
            store(sums + (row * GATHERED_VECTORS + vector) * LANES, tile[row][vector]);
        }
    }
}

/* Each on its own, since inside the loops around it GCC runs out of registers. */
#define DEFINE_GATHERED_TILE(rows, vectors)                                                        \
    APART void gathered_tile_##rows##_##vectors(const mpsx_cpu_gathered_product *product,          \
                                                int64_t top, int64_t panel) {                      \
        gathered_tile(rows, vectors, product, top, panel);                                         \
    }
#define LIST_GATHERED_TILE(rows, vectors) gathered_tile_##rows##_##vectors,
#if GATHERED_VECTORS == 4
#define GATHERED_TILES(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#else
#define GATHERED_TILES(X, rows) X(rows, 1) X(rows, 2)
#endif
GATHERED_TILES(DEFINE_GATHERED_TILE, 6)
GATHERED_TILES(DEFINE_GATHERED_TILE, 4)

static void multiply_gathered(const mpsx_cpu_gathered_product *product) {
    static void (*const tiles[2][GATHERED_VECTORS])(const mpsx_cpu_gathered_product *, int64_t,
                                                    int64_t) = {
        {GATHERED_TILES(LIST_GATHERED_TILE, 4)}, {GATHERED_TILES(LIST_GATHERED_TILE, 6)}};
    for (int64_t top = 0, left; (left = product->sums.rows - top) > 0;) {
        /* Four rows take as long as one, so seven or eight go as two fours. */
        bool is_tall = left > 8 || left == 5 || left == 6;
        int64_t vectors = mpsx_divide_up(product->b.columns, LANES);
        for (int64_t panel = 0; vectors > 0; panel++, vectors -= GATHERED_VECTORS) {
            tiles[is_tall][mpsx_min(vectors, GATHERED_VECTORS) - 1](product, top, panel);
        }
        top += is_tall ? GATHERED_ROWS : 4;
    }
}

/* One vector of MPSX_CPU_PANEL_ROWS rows. */
INLINE void join_some_windows(bool has_weights, float *const *results, int64_t width,
                              const float *const *starts, int64_t column, const int64_t *offsets,
                              int64_t taps, const float *weights, bool accumulates,
                              const mpsx_cpu_finish *finish) {
    floats totals[MPSX_CPU_PANEL_ROWS];
    UNROLL for (int row = 0; row < MPSX_CPU_PANEL_ROWS; row++) {
        totals[row] = has_weights   ? splat(0)
                      : accumulates ? load(results[row] + column)
                                    : splat(-INFINITY);
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        floats weight = has_weights ? load(weights + tap * width + column) : splat(0);
        int64_t offset = offsets[tap] + column;
        UNROLL for (int row = 0; row < MPSX_CPU_PANEL_ROWS; row++) {
            floats x = load(starts[row] + offset), total = totals[row];
            totals[row] = has_weights ? multiply_add(x, weight, total)
                                      : (floats)((ints)maximum(total, x) | (total != total));
        }
    }
    floats addends = finish->column_addends ? load(finish->column_addends + column) : splat(-0.0f);
    bool rectifies = finish->rectifies;
    UNROLL for (int row = 0; row < MPSX_CPU_PANEL_ROWS; row++) {
        float *own = results[row] + column;
        floats total = totals[row] + (has_weights && accumulates ? load(own) : addends);
        store(own, !has_weights ? totals[row] : rectifies ? maximum(splat(0), total) : total);
    }
}

static void join_windows(const mpsx_cpu_panels *results, const mpsx_cpu_gathered *windows,
                         int64_t taps, const float *weights, bool accumulates,
                         const mpsx_cpu_gathered *out, const mpsx_cpu_finish *finish) {
    int64_t width = results->width;
    finish = out ? finish : &(mpsx_cpu_finish){0};
    for (int64_t top = 0; top < results->rows; top += MPSX_CPU_PANEL_ROWS) {
        const float *starts[MPSX_CPU_PANEL_ROWS];
        float *lines[MPSX_CPU_PANEL_ROWS];
        UNROLL for (int row = 0; row < MPSX_CPU_PANEL_ROWS; row++) {
            int64_t own = mpsx_min(top + row, results->rows - 1);
            starts[row] = (const float *)windows->address + windows->rows[own];
            lines[row] = out ? (float *)out->address + out->rows[own]
                             : results->values + (top + row) * width;
        }
        for (int64_t column = 0; column < results->columns; column += LANES) {
            if (weights) {
                join_some_windows(true, lines, width, starts, column, windows->columns, taps,
                                  weights, accumulates, finish);
            } else {
                join_some_windows(false, lines, width, starts, column, windows->columns, taps, NULL,
                                  accumulates, finish);
            }
        }
    }
}
