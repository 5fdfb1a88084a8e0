/* Matrices that are given by tables of offsets, which is what an image's windows are. */

#define GATHERED_ROWS 6
#define GATHERED_VECTORS (GEMM_ROWS * GEMM_VECTORS >= 24 ? 4 : 2)
/* Rows that are contiguous are moved in bands of this many, across all of the panels. */
#define GATHERED_BAND 16

INLINE bool are_adjacent(const int64_t *offsets, int64_t count) {
    int64_t gaps = 0;
    for (int64_t index = 0; index < count; index++) {
        gaps |= (offsets[index] - offsets[0]) ^ index;
    }
    return gaps == 0;
}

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
    } else if (are_adjacent(at.rows, rows)) {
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
    } else if (are_adjacent(at.rows, rows)) {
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
    bool by_bands = are_adjacent(matrix.columns, mpsx_min(panels.columns, LANES));
    int64_t band = by_bands ? GATHERED_BAND : panels.rows;
    for (int64_t first = 0; first < panels.rows; first += band) {
        float *panel = panels.values;
        for (int64_t left = 0, inside = 0; left < panels.columns; left += LANES, inside += LANES) {
            if (inside == panels.width) {
                panel += panels.stride;
                inside = 0;
            }
            int64_t columns = mpsx_min(LANES, panels.columns - left);
            bool is_adjacent = columns == LANES ? are_adjacent(matrix.columns + left, LANES)
                                                : are_adjacent(matrix.columns + left, columns);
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

/* `starts` has an address for each row. Only `count` of the rows are stored. */
INLINE void gathered_tile(int rows, int vectors, const float *const *starts, const int64_t *offsets,
                          int64_t depth, const float *b, float *sums, int64_t count,
                          bool accumulates) {
    floats tile[GATHERED_ROWS][GATHERED_VECTORS];
    const float *a[GATHERED_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        a[row] = starts[row];
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            tile[row][vector] = splat(0);
        }
    }
    PRAGMA(GCC unroll 4)
    for (int64_t k = 0; k < depth; k++, b += GATHERED_VECTORS * LANES) {
        floats right[GATHERED_VECTORS];
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            right[vector] = load(b + vector * LANES);
            KEEP_IN_REGISTER(right[vector]);
        }
        UNROLL for (int row = 0; row < rows; row++) {
            floats left = splat(a[row][offsets[k]]);
            UNROLL for (int vector = 0; vector < vectors; vector++) {
                add_product(&tile[row][vector], right[vector], left);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            float *own = sums + (row * GATHERED_VECTORS + vector) * LANES;
            if (row < count) {
                store(own, accumulates ? load(own) + tile[row][vector] : tile[row][vector]);
            }
        }
    }
}

/* Some rows of `a` against every panel of `b`. Rows past the last repeat it. */
INLINE void gathered_rows(int rows, const mpsx_cpu_panels *sums, const mpsx_cpu_gathered *a,
                          const mpsx_cpu_panels *b, int64_t top, bool accumulates) {
    const float *starts[GATHERED_ROWS], *right = b->values;
    int64_t count = sums->rows - top;
    UNROLL for (int row = 0; row < rows; row++) {
        starts[row] = (const float *)a->address + a->rows[top + mpsx_min(row, count - 1)];
    }
    float *own = sums->values + top * sums->width;
    for (int64_t left = sums->columns; left > 0;
         left -= b->width, right += b->stride, own += sums->stride) {
        if (2 * left > b->width) {
            gathered_tile(rows, GATHERED_VECTORS, starts, a->columns, b->rows, right, own, count,
                          accumulates);
        } else {
            gathered_tile(rows, GATHERED_VECTORS / 2, starts, a->columns, b->rows, right, own,
                          count, accumulates);
        }
    }
}

static void multiply_gathered(const mpsx_cpu_panels *sums, const mpsx_cpu_gathered *a,
                              const mpsx_cpu_panels *b, bool accumulates) {
    int64_t top = 0;
    /* Four rows take as long as one, so seven or eight go as two fours. */
    for (int64_t left; (left = sums->rows - top) > 8 || left == 5 || left == 6;
         top += GATHERED_ROWS) {
        gathered_rows(GATHERED_ROWS, sums, a, b, top, accumulates);
    }
    for (; top < sums->rows; top += 4) {
        gathered_rows(4, sums, a, b, top, accumulates);
    }
}

/* One vector of MPSX_CPU_PANEL_ROWS rows. */
INLINE void join_some_windows(bool has_weights, float *results, int64_t width,
                              const float *const *starts, int64_t column, const int64_t *offsets,
                              int64_t taps, const float *weights, bool accumulates) {
    floats totals[MPSX_CPU_PANEL_ROWS];
    UNROLL for (int row = 0; row < MPSX_CPU_PANEL_ROWS; row++) {
        totals[row] = has_weights   ? splat(0)
                      : accumulates ? load(results + row * width)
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
    UNROLL for (int row = 0; row < MPSX_CPU_PANEL_ROWS; row++) {
        float *own = results + row * width;
        store(own, has_weights && accumulates ? load(own) + totals[row] : totals[row]);
    }
}

static void join_windows(const mpsx_cpu_panels *results, const mpsx_cpu_gathered *windows,
                         int64_t taps, const float *weights, bool accumulates) {
    int64_t width = results->width;
    for (int64_t top = 0; top < results->rows; top += MPSX_CPU_PANEL_ROWS) {
        const float *starts[MPSX_CPU_PANEL_ROWS];
        UNROLL for (int row = 0; row < MPSX_CPU_PANEL_ROWS; row++) {
            starts[row] = (const float *)windows->address +
                          windows->rows[mpsx_min(top + row, results->rows - 1)];
        }
        for (int64_t column = 0; column < results->columns; column += LANES) {
            float *own = results->values + top * width + column;
            if (weights) {
                join_some_windows(true, own, width, starts, column, windows->columns, taps, weights,
                                  accumulates);
            } else {
                join_some_windows(false, own, width, starts, column, windows->columns, taps, NULL,
                                  accumulates);
            }
        }
    }
}
