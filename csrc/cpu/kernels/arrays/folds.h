/* The loops of reductions, expanded from their table, and those of argmax and argmin. */

typedef floats join_function(floats, floats, floats);

/* Several chains of results, so that one need not wait for another. */
#define CHAINS 4
#define ROW_CHAINS 8

INLINE float fold_row(mpsx_dtype dtype, join_function *join, float identity, const void *values,
                      int64_t at, int64_t count) {
    floats total = splat(identity);
    if (count >= ROW_CHAINS * LANES) {
        floats chains[ROW_CHAINS];
        UNROLL for (int i = 0; i < ROW_CHAINS; i++, at += LANES, count -= LANES) {
            chains[i] = join(total, load_as_floats(values, at, dtype, LANES), total);
        }
        for (; count >= ROW_CHAINS * LANES; count -= ROW_CHAINS * LANES) {
            UNROLL for (int i = 0; i < ROW_CHAINS; i++, at += LANES) {
                chains[i] = join(chains[i], load_as_floats(values, at, dtype, LANES), total);
            }
        }
        UNROLL for (int i = ROW_CHAINS - 1; i > 0; i--) {
            chains[i / 2] = join(chains[i / 2], chains[i], total);
        }
        total = chains[0];
    }
    FOR_VECTORS(index, some, count, {
        floats x = load_as_floats(values, at + index, dtype, some);
        total = join(total, choose(lane_numbers() < (int32_t)some, x, splat(identity)), total);
    });
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        total = join(total, spread(total, lane_numbers() ^ distance), total);
    }
    return total[0];
}

INLINE void fold_float_rows(mpsx_dtype dtype, join_function *join, float identity, float *out,
                            mpsx_cpu_terms terms) {
    for (int64_t row = 0; row < terms.rows; row++) {
        out[row] = fold_row(dtype, join, identity, terms.values, row * terms.stride, terms.length);
    }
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
        WITH_FLOAT_DTYPE(terms->dtype, fold_float_rows, join##_of_FLOAT32, identity, out, *terms); \
    }                                                                                              \
    FOLD(fold_columns_##ID##_FLOAT32) {                                                            \
        WITH_FLOAT_DTYPE(terms->dtype, fold_float_columns, join##_of_FLOAT32, out, *terms);        \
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
    FOLD(fold_columns_##ID##_##DTYPE) {                                                            \
        const Type *values = terms->values, *totals = values;                                      \
        const int64_t length = terms->length, stride = terms->stride;                              \
        int64_t row = terms->rows % 2;                                                             \
        if (row == 0) {                                                                            \
            INDEPENDENT for (int64_t index = 0; index < length; index++) {                         \
                ((Type *)out)[index] =                                                             \
                    join##_of_##DTYPE(values[index], values[stride + index], 0);                   \
            }                                                                                      \
            totals = out;                                                                          \
            row = 2;                                                                               \
        }                                                                                          \
        for (; row < terms->rows; row += 2, totals = out) {                                        \
            const Type *pair = values + row * stride;                                              \
            INDEPENDENT for (int64_t index = 0; index < length; index++) {                         \
                Type both = join##_of_##DTYPE(pair[index], pair[stride + index], 0);               \
                ((Type *)out)[index] = join##_of_##DTYPE(totals[index], both, 0);                  \
            }                                                                                      \
        }                                                                                          \
        if (totals != out) {                                                                       \
            memcpy(out, totals, (size_t)length * sizeof *totals);                                  \
        }                                                                                          \
    }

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

/* ---- The places of extremes ------------------------------------------------------------------ */

#define IS_NAN(Type, x) ((Type)0.5 != 0 && (float)(x) != (float)(x))
#define IS_MATCH(Type, x, wanted) ((int32_t)((x) == (wanted)) | IS_NAN(Type, x))

#define SEEK(name, Type, beats)                                                                    \
    static void name(void *extremes, int32_t *places, const mpsx_cpu_terms *terms,                 \
                     int32_t first) {                                                              \
        const int64_t length = terms->length;                                                      \
        for (int32_t row = 0; row < terms->rows; row++) {                                          \
            const Type *values = (const Type *)terms->values + row * terms->stride;                \
            INDEPENDENT for (int64_t index = 0; index < length; index++) {                         \
                Type x = values[index], known = ((Type *)extremes)[index];                         \
                bool wins = (int)(x beats known) | ((int)IS_NAN(Type, x) & !IS_NAN(Type, known));  \
                ((Type *)extremes)[index] = wins ? x : known;                                      \
                places[index] = wins ? first + row : places[index];                                \
            }                                                                                      \
        }                                                                                          \
    }

#define SEEKS(unused, DTYPE, Type, ...)                                                            \
    SEEK(seek_greatest_##DTYPE, Type, >)                                                           \
    SEEK(seek_least_##DTYPE, Type, <)                                                              \
    static int32_t find_##DTYPE(const void *values, int32_t count, const void *extreme) {          \
        const Type wanted = *(const Type *)extreme, *given = values;                               \
        int32_t index = 0;                                                                         \
        for (; index + MPSX_CPU_GROUP < count; index += MPSX_CPU_GROUP) {                          \
            int32_t matches = 0;                                                                   \
            PRAGMA(GCC unroll 1) for (int64_t i = 0; i < MPSX_CPU_GROUP; i++) {                    \
                matches |= IS_MATCH(Type, (given + index)[i], wanted);                             \
            }                                                                                      \
            if (matches != 0) {                                                                    \
                break;                                                                             \
            }                                                                                      \
        }                                                                                          \
        while (index < count - 1 && !IS_MATCH(Type, given[index], wanted)) {                       \
            index++;                                                                               \
        }                                                                                          \
        return index;                                                                              \
    }
EACH_INTEGER(SEEKS, )
SEEKS(, FLOAT32, float, )

#define X(unused, DTYPE, ...)                                                                      \
    [MPSX_##DTYPE] = {{seek_greatest_##DTYPE, seek_least_##DTYPE}, find_##DTYPE},
static const mpsx_cpu_searches searches[MPSX_CPU_DTYPES] = {EACH_INTEGER(X, ) X(, FLOAT32, )};
#undef X
