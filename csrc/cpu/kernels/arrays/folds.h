/* The loops of reductions, expanded from their table. */

typedef floats join_function(floats, floats, floats);

/* Several chains of results, so that one need not wait for another. */
#define CHAINS 4
#define ROW_CHAINS 8

INLINE floats load_terms(mpsx_dtype dtype, const float *factors, const void *values, int64_t at,
                         int64_t some) {
    floats terms = load_as_floats(values, at, dtype, some);
    return factors != NULL ? terms * load_some(factors + at, some) : terms;
}

INLINE floats fold_to_lanes(mpsx_dtype dtype, join_function *join, float identity,
                            const float *factors, const void *values, int64_t at, int64_t count) {
    floats total = splat(identity);
    if (count >= ROW_CHAINS * LANES) {
        floats chains[ROW_CHAINS];
        UNROLL for (int i = 0; i < ROW_CHAINS; i++, at += LANES, count -= LANES) {
            chains[i] = join(total, load_terms(dtype, factors, values, at, LANES), total);
        }
        for (; count >= ROW_CHAINS * LANES; count -= ROW_CHAINS * LANES) {
            UNROLL for (int i = 0; i < ROW_CHAINS; i++, at += LANES) {
                chains[i] = join(chains[i], load_terms(dtype, factors, values, at, LANES), total);
            }
        }
        UNROLL for (int i = ROW_CHAINS - 1; i > 0; i--) {
            chains[i / 2] = join(chains[i / 2], chains[i], total);
        }
        total = chains[0];
    }
    FOR_VECTORS(index, some, count, {
        floats x = load_terms(dtype, factors, values, at + index, some);
        total = join(total, choose(lane_numbers() < (int32_t)some, x, splat(identity)), total);
    });
    return total;
}

INLINE float join_across(join_function *join, floats total) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        total = join(total, spread(total, lane_numbers() ^ distance), total);
    }
    return total[0];
}

INLINE float fold_row(mpsx_dtype dtype, join_function *join, float identity, const void *values,
                      int64_t at, int64_t count) {
    return join_across(join, fold_to_lanes(dtype, join, identity, NULL, values, at, count));
}

/* Many rows' lanes are joined at once, and in the same order as those of one. */
INLINE void join_lanes(join_function *join, float *out, floats *totals, int64_t rows) {
    if (rows == LANES) {
        floats lanes[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            lanes[i] = totals[i];
        }
        transpose(lanes);
        UNROLL for (int i = LANES - 1; i > 0; i--) {
            int other = i - (1 << (31 - __builtin_clz(i)));
            lanes[other] = join(lanes[other], lanes[i], lanes[i]);
        }
        store(out, lanes[0]);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        out[row] = join_across(join, totals[row]);
    }
}

INLINE void fold_float_rows(mpsx_dtype dtype, join_function *join, float identity,
                            const float *factors, float *out, mpsx_cpu_terms terms) {
    for (int64_t first = 0; first < terms.rows; first += LANES) {
        floats totals[LANES];
        int64_t rows = mpsx_min(LANES, terms.rows - first);
        for (int64_t row = 0; row < rows; row++) {
            totals[row] = fold_to_lanes(dtype, join, identity, factors, terms.values,
                                        (first + row) * terms.stride, terms.length);
        }
        join_lanes(join, out + first, totals, rows);
    }
}

static __attribute__((nonnull)) void sum_products(float *out, const mpsx_cpu_terms *terms,
                                                  const float *factors) {
    fold_float_rows(MPSX_FLOAT32, ADD_of_FLOAT32, 0, factors, out, *terms);
}

/* Vectors that would pass the end of the rows overlap those before. */
INLINE void fold_vectors(int vectors, int64_t some, mpsx_dtype dtype, join_function *join,
                         float *out, mpsx_cpu_terms terms, int64_t first) {
    floats totals[CHAINS];
    int64_t columns[CHAINS];
    UNROLL for (int i = 0; i < vectors; i++) {
        columns[i] = mpsx_min(first + i * LANES, terms.length - some);
        totals[i] = load_as_floats(terms.values, columns[i], dtype, some);
    }
    for (int64_t row = 1; row < terms.rows; row++) {
        UNROLL for (int i = 0; i < vectors; i++) {
            floats x = load_as_floats(terms.values, row * terms.stride + columns[i], dtype, some);
            totals[i] = join(totals[i], x, x);
        }
    }
    UNROLL for (int i = 0; i < vectors; i++) {
        store_some(out + columns[i], totals[i], some);
    }
}

INLINE void fold_float_columns(mpsx_dtype dtype, join_function *join, float *out,
                               mpsx_cpu_terms terms) {
    if (terms.length <= LANES) {
        fold_vectors(1, terms.length, dtype, join, out, terms, 0);
        return;
    }
    for (int64_t first = 0; first < terms.length; first += CHAINS * LANES) {
        fold_vectors(CHAINS, LANES, dtype, join, out, terms, first);
    }
}

#define FOLD(name) static void name(void *out, const mpsx_cpu_terms *terms)

#define FOLD_OF_FLOATS(ID, join, identity)                                                         \
    FOLD(fold_rows_##ID##_FLOAT32) {                                                               \
        WITH_FLOAT_DTYPE(terms->dtype, fold_float_rows, join##_of_FLOAT32, identity, NULL, out,    \
                         *terms);                                                                  \
    }                                                                                              \
    FOLD(fold_columns_##ID##_FLOAT32) {                                                            \
        WITH_FLOAT_DTYPE(terms->dtype, fold_float_columns, join##_of_FLOAT32, out, *terms);        \
    }

/* Of integers, a group of columns at a time. The last group may overlap the one before. Two rows
 * start the totals, since the compiler would copy one in pieces that stall the loads of vectors. */
#define COLUMN_FOLD(name, Type, Partial, Total, read, join)                                        \
    INLINE void name##_group(Total *out, mpsx_cpu_terms terms, int64_t first, int64_t width) {     \
        const Type *values = (const Type *)terms.values + first;                                   \
        if (terms.rows == 1) {                                                                     \
            INDEPENDENT for (int64_t index = 0; index < width; index++) {                          \
                out[first + index] = read(values[index]);                                          \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        Partial totals[MPSX_CPU_GROUP];                                                            \
        values += terms.stride;                                                                    \
        for (int64_t index = 0; index < width; index++) {                                          \
            totals[index] =                                                                        \
                join((Partial)read(values[index - terms.stride]), read(values[index]), 0);         \
        }                                                                                          \
        for (int64_t row = 2; row < terms.rows; row++) {                                           \
            values += terms.stride;                                                                \
            for (int64_t index = 0; index < width; index++) {                                      \
                totals[index] = join(totals[index], read(values[index]), 0);                       \
            }                                                                                      \
        }                                                                                          \
        for (int64_t index = 0; index < width; index++) {                                          \
            out[first + index] = totals[index];                                                    \
        }                                                                                          \
    }                                                                                              \
    FOLD(name) {                                                                                   \
        const mpsx_cpu_terms given = *terms;                                                       \
        if (given.length < MPSX_CPU_GROUP) {                                                       \
            name##_group(out, given, 0, given.length);                                             \
            return;                                                                                \
        }                                                                                          \
        for (int64_t first = 0; first < given.length; first += MPSX_CPU_GROUP) {                   \
            name##_group(out, given, mpsx_min(first, given.length - MPSX_CPU_GROUP),               \
                         MPSX_CPU_GROUP);                                                          \
        }                                                                                          \
    }

#define FOLD_OF_TYPE(ID, join, DTYPE, Type, ...)                                                   \
    FOLD(fold_rows_##ID##_##DTYPE) {                                                               \
        const Type identity = (Type)mpsx_reduction_identity(MPSX_REDUCE_##ID, MPSX_##DTYPE);       \
        const Type *values = terms->values;                                                        \
        for (int64_t row = 0, length = terms->length; row < terms->rows; row++) {                  \
            Type total = identity;                                                                 \
            PRAGMA(GCC unroll 4) for (int64_t index = 0; index < length; index++) {                \
                total = join##_of_##DTYPE(total, values[index], 0);                                \
            }                                                                                      \
            ((Type *)out)[row] = total;                                                            \
            values += terms->stride;                                                               \
        }                                                                                          \
    }                                                                                              \
    COLUMN_FOLD(fold_columns_##ID##_##DTYPE, Type, Type, Type, AS_IS, join##_of_##DTYPE)

/* FOLDS_OF_<kind>(F, I, ...) expands F for floats and I for each integer type that it meets. */
#define FOLDS_OF_ELEMENT(F, I, ID, join, identity) F(ID, join, identity) EACH_INTEGER(I, ID, join)
#define FOLDS_OF_TOTAL(F, I, ID, join, identity)                                                   \
    F(ID, join, identity) I(ID, join, INT64, int64_t, ) I(ID, join, UINT64, uint64_t, )
#define FOLDS_OF_AVERAGE(F, I, ID, join, identity) F(ID, join, identity)
#define FOLDS_OF_TRUTH(F, I, ID, join, identity) I(ID, join, UINT8, uint8_t, )

#define X(ID, name, exposure, join, identity, gives, ...)                                          \
    FOLDS_OF_##gives(FOLD_OF_FLOATS, FOLD_OF_TYPE, ID, join, identity)
MPSX_REDUCTION_TABLE(X)
#undef X

#define FOLD_ENTRY(ID, join, DTYPE, ...)                                                           \
    [MPSX_REDUCE_##ID][MPSX_##DTYPE] = {fold_rows_##ID##_##DTYPE, fold_columns_##ID##_##DTYPE},
#define FLOAT_FOLD_ENTRY(ID, join, identity) FOLD_ENTRY(ID, join, FLOAT32, )
#define X(ID, name, exposure, join, identity, gives, ...)                                          \
    FOLDS_OF_##gives(FLOAT_FOLD_ENTRY, FOLD_ENTRY, ID, join, identity)
static const mpsx_cpu_folds folds[MPSX_REDUCTION_COUNT][MPSX_CPU_DTYPES] = {
    MPSX_REDUCTION_TABLE(X)};
#undef X

/* ---- Sums of narrow integers, which give 64 bits --------------------------------------------- */

typedef uint64_t long_words __attribute__((vector_size(sizeof(words))));

/* Adds neighbouring fields of that many bits, into fields of twice as many. */
INLINE long_words add_fields(long_words fields, int bits) {
    const uint64_t low_fields = UINT64_MAX / ((UINT64_C(1) << bits) + 1);
    return (fields & low_fields) + (fields >> bits & low_fields);
}

/* Signed elements are made unsigned by an offset, which the zeros after a row get too. */
INLINE uint64_t sum_narrow_row(bool is_bool, bool is_signed, int bits, const char *row,
                               int64_t length) {
    typedef uint8_t bytes __attribute__((vector_size(sizeof(words))));
    const int64_t size = length * bits / 8, step = sizeof(words),
                  batch = MPSX_CPU_MOST_NARROW_TERMS * step;
    const uint64_t ones = UINT64_MAX / ((UINT64_C(1) << bits) - 1),
                   offset = (uint64_t)is_signed << (bits - 1);
    long_words totals = {0};
    for (int64_t start = 0; start < size; start += batch) {
        long_words sums = {0};
        for (int64_t at = start; at < mpsx_min(start + batch, size); at += step) {
            bytes x =
                at + step <= size ? (bytes)load(row + at) : (bytes)load_bytes(row + at, size - at);
            sums += is_bool ? (long_words)(x != 0) & ones
                            : add_fields((long_words)x ^ offset * ones, bits);
        }
        UNROLL for (int wider = is_bool ? 3 : __builtin_ctz(bits) + 1; wider < 6; wider++) {
            sums = add_fields(sums, 1 << wider);
        }
        totals += sums;
    }
    uint64_t total = -offset * (uint64_t)(mpsx_round_up(size, step) * 8 / bits);
    for (int lane = 0; lane < LANES / 2; lane++) {
        total += totals[lane];
    }
    return total;
}

/* `Partial` holds the sum of a column. */
#define NARROW_SUMS(DTYPE, Type, Partial, read)                                                    \
    FOLD(sum_rows_of_##DTYPE) {                                                                    \
        for (int64_t row = 0; row < terms->rows; row++) {                                          \
            const Type *values = (const Type *)terms->values + row * terms->stride;                \
            ((uint64_t *)out)[row] =                                                               \
                sum_narrow_row(MPSX_##DTYPE == MPSX_BOOL, IS_NEGATIVE((Type) - 1),                 \
                               8 * sizeof(Type), (const char *)values, terms->length);             \
        }                                                                                          \
    }                                                                                              \
    COLUMN_FOLD(sum_columns_of_##DTYPE, Type, Partial, int64_t, read, PLUS)
#define PLUS(a, b, unused) ((a) + (b))

#define EACH_NARROW(X)                                                                             \
    X(BOOL, uint8_t, uint8_t, AS_TRUTH)                                                            \
    X(INT8, int8_t, int16_t, AS_IS)                                                                \
    X(UINT8, uint8_t, uint16_t, AS_IS)                                                             \
    X(INT16, int16_t, int32_t, AS_IS)                                                              \
    X(UINT16, uint16_t, uint32_t, AS_IS)                                                           \
    X(INT32, int32_t, int64_t, AS_IS)                                                              \
    X(UINT32, uint32_t, int64_t, AS_IS)
EACH_NARROW(NARROW_SUMS)

#define X(DTYPE, ...) [MPSX_##DTYPE] = {sum_rows_of_##DTYPE, sum_columns_of_##DTYPE},
static const mpsx_cpu_folds narrow_sums[MPSX_CPU_DTYPES] = {EACH_NARROW(X)};
#undef X
