/* Copies: plain, between the float types, and between rows and columns. */

INLINE void load_rows_of(mpsx_dtype dtype, float *out, int64_t out_stride, const void *source,
                         int64_t source_stride, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        FOR_VECTORS(column, some, columns,
                    store_some(out + row * out_stride + column,
                               load_as_floats(source, row * source_stride + column, dtype, some),
                               some));
    }
}

static void load_rows(float *out, int64_t out_stride, const void *source, int64_t source_stride,
                      mpsx_dtype dtype, int64_t rows, int64_t columns) {
    WITH_FLOAT_DTYPE(dtype, load_rows_of, out, out_stride, source, source_stride, rows, columns);
}

INLINE void transpose_tile(mpsx_dtype dtype, float *out, int64_t out_stride, const void *source,
                           int64_t source_stride, int64_t rows, int64_t columns) {
    floats tile[LANES];
    UNROLL for (int column = 0; column < LANES; column++) {
        tile[column] = column < columns
                           ? load_as_floats(source, column * source_stride, dtype, rows)
                           : splat(0);
    }
    transpose(tile);
    UNROLL for (int row = 0; row < LANES; row++) {
        if (row < rows) {
            store_some(out + row * out_stride, tile[row], columns);
        }
    }
}

static void transpose_edge(mpsx_dtype dtype, float *out, int64_t out_stride, const void *source,
                           int64_t source_stride, int64_t rows, int64_t columns) {
    transpose_tile(dtype, out, out_stride, source, source_stride, rows, columns);
}

INLINE void load_columns_of(mpsx_dtype dtype, float *out, int64_t out_stride, const char *source,
                            int64_t source_stride, int64_t rows, int64_t columns) {
    for (int64_t left = 0; left < columns; left += LANES) {
        for (int64_t top = 0; top < rows; top += LANES) {
            float *to = out + top * out_stride + left;
            const char *from = source + (left * source_stride + top) * float_size(dtype);
            if (top + LANES <= rows && left + LANES <= columns) {
                transpose_tile(dtype, to, out_stride, from, source_stride, LANES, LANES);
            } else {
                transpose_edge(dtype, to, out_stride, from, source_stride, rows - top,
                               columns - left);
            }
        }
    }
}

static void load_columns(float *out, int64_t out_stride, const void *source, int64_t source_stride,
                         mpsx_dtype dtype, int64_t rows, int64_t columns) {
    WITH_FLOAT_DTYPE(dtype, load_columns_of, out, out_stride, source, source_stride, rows, columns);
}

INLINE void store_bfloat16(void *address, floats values) {
    words bits = (words)values;
    words rounded = bits + 0x7fff + (bits >> 16 & 1), quiet = bits | 0x400000;
    store_low_halves(address,
                     (words)choose(values != values, (floats)quiet, (floats)rounded) >> 16);
}

static void store_halves(uint16_t *out, mpsx_dtype dtype, const float *values, int64_t count) {
    FOR_VECTORS(index, some, count, {
        uint16_t padded[LANES], *narrow = some < LANES ? padded : out + index;
        if (dtype == MPSX_FLOAT16) {
            store_float16(narrow, load_some(values + index, some));
        } else {
            store_bfloat16(narrow, load_some(values + index, some));
        }
        if (some < LANES) {
            memcpy(out + index, padded, (size_t)some * sizeof *out);
        }
    });
}

#ifdef __x86_64__
/* A row's ends bypass the cache too, so that they combine with the next row's stores. */
INLINE int64_t stream_words(char *out, const char *source, int64_t done, int64_t end) {
    for (; done + 4 <= end; done += 4) {
        int word;
        memcpy(&word, source + done, sizeof word);
        _mm_stream_si32((int *)(out + done), word);
    }
    return done;
}
#endif

static void stream(char *out, const char *source, int64_t size, const char *upcoming) {
    int64_t done = 0;
#ifdef __x86_64__
    if ((uintptr_t)out % 4 == 0) {
        done = stream_words(out, source, 0, mpsx_min(-(intptr_t)out & (4 * LANES - 1), size));
        for (; done + 4 * LANES <= size; done += 4 * LANES) {
            __builtin_prefetch(upcoming + done);
            store_streaming(out + done, load(source + done));
        }
        done = stream_words(out, source, done, size);
    }
#else
    __builtin_prefetch(upcoming);
#endif
    if (done < size) {
        memcpy(out + done, source + done, (size_t)(size - done));
    }
}
