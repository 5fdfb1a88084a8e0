/* The loops of expressions, expanded from the tables: see mpsx_cpu_loop. */

#define float_to_bits mpsx_float_to_bits
#define UNUSED __attribute__((unused))
#define LOOP(name)                                                                                 \
    static void name(void *out, const void *first UNUSED, const void *second UNUSED,               \
                     const void *third UNUSED, int64_t count)

/* In whole groups, so that the compiler's vectors need no remainder. */
#define FOR_ELEMENTS(index, count, ...)                                                            \
    for (int64_t start = 0; start < count; start += MPSX_CPU_GROUP) {                              \
        INDEPENDENT for (int64_t index = 0; index < MPSX_CPU_GROUP; index++) {                     \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }
#define AT(Type, address) ((Type *)address + start)[index]

/* X(..., DTYPE, Type, Word, read), where `read` makes any nonzero byte of a bool 1. */
#define AS_IS(value) (value)
#define AS_TRUTH(value) ((value) != 0)
#define EACH_INTEGER(X, ...)                                                                       \
    X(__VA_ARGS__, INT8, int8_t, uint32_t, AS_IS)                                                  \
    X(__VA_ARGS__, INT16, int16_t, uint32_t, AS_IS)                                                \
    X(__VA_ARGS__, INT32, int32_t, uint32_t, AS_IS)                                                \
    X(__VA_ARGS__, INT64, int64_t, uint64_t, AS_IS)                                                \
    X(__VA_ARGS__, UINT8, uint8_t, uint32_t, AS_IS)                                                \
    X(__VA_ARGS__, UINT16, uint16_t, uint32_t, AS_IS)                                              \
    X(__VA_ARGS__, UINT32, uint32_t, uint32_t, AS_IS)                                              \
    X(__VA_ARGS__, UINT64, uint64_t, uint64_t, AS_IS)
#define THE_BOOL(X, ...) X(__VA_ARGS__, BOOL, uint8_t, uint32_t, AS_TRUTH)

/* ---- Functions ------------------------------------------------------------------------------- */

#define OF_FLOATS(ID, kind, real, whole)                                                           \
    INLINE floats ID##_of_FLOAT32(floats a UNUSED, floats b UNUSED, floats c UNUSED) {             \
        return real;                                                                               \
    }                                                                                              \
    LOOP(ID##_FLOAT32) {                                                                           \
        for (int64_t at = 0; at < 4 * count; at += sizeof(floats)) {                               \
            store((char *)out + at,                                                                \
                  ID##_of_FLOAT32(load((const char *)first + at), load((const char *)second + at), \
                                  load((const char *)third + at)));                                \
        }                                                                                          \
    }

#define TEST_OF_FLOATS(ID, kind, real, whole)                                                      \
    LOOP(ID##_FLOAT32) {                                                                           \
        FOR_ELEMENTS(index, count, {                                                               \
            float a = AT(const float, first), b UNUSED = AT(const float, second);                  \
            AT(uint8_t, out) = real;                                                               \
        })                                                                                         \
    }

#define OF_TYPE(ID, kind, whole, DTYPE, Type, Word, read)                                          \
    INLINE Type ID##_of_##DTYPE(Type a UNUSED, Type b UNUSED, Type c UNUSED) {                     \
        typedef Word WORD UNUSED;                                                                  \
        Type result = (Type)(whole);                                                               \
        return MPSX_##DTYPE == MPSX_BOOL ? result & 1 : result;                                    \
    }                                                                                              \
    LOOP(ID##_##DTYPE) {                                                                           \
        FOR_ELEMENTS(index, count, {                                                               \
            Type a = MPSX_TAKES_##kind == MPSX_TAKES_SELECTION ? AT(const uint8_t, first) != 0     \
                                                               : read(AT(const Type, first));      \
            Type result =                                                                          \
                ID##_of_##DTYPE(a, read(AT(const Type, second)), read(AT(const Type, third)));     \
            if (MPSX_TAKES_##kind == MPSX_TAKES_TEST) {                                            \
                AT(uint8_t, out) = (uint8_t)result;                                                \
            } else {                                                                               \
                AT(Type, out) = result;                                                            \
            }                                                                                      \
        })                                                                                         \
    }
#define OF_INTEGERS(ID, kind, real, whole) EACH_INTEGER(OF_TYPE, ID, kind, whole)
#define OF_BOOLS(ID, kind, real, whole) THE_BOOL(OF_TYPE, ID, kind, whole)

#define X(ID, name, exposure, arity, kind, real, whole, ...)                                       \
    MPSX_FOR_##kind(OF_FLOATS, TEST_OF_FLOATS, OF_INTEGERS, OF_BOOLS, ID, kind, real, whole)
MPSX_ELEMENTWISE_TABLE(X)
#undef X

#define ENTRY(ID, DTYPE, ...) [MPSX_##ID][MPSX_##DTYPE] = ID##_##DTYPE,
#define FLOAT_ENTRY(ID) ENTRY(ID, FLOAT32, )
#define INTEGER_ENTRIES(ID) EACH_INTEGER(ENTRY, ID)
#define BOOL_ENTRY(ID) ENTRY(ID, BOOL, )
#define X(ID, name, exposure, arity, kind, ...)                                                    \
    MPSX_FOR_##kind(FLOAT_ENTRY, FLOAT_ENTRY, INTEGER_ENTRIES, BOOL_ENTRY, ID)
static mpsx_cpu_loop *const function_loops[MPSX_FUNCTION_COUNT][MPSX_CPU_DTYPES] = {
    MPSX_ELEMENTWISE_TABLE(X)[MPSX_WHERE][MPSX_FLOAT32] = WHERE_UINT32};
#undef X

/* ---- Conversions ----------------------------------------------------------------------------- */

#define CONVERSION(name, From, To, expression)                                                     \
    LOOP(name) {                                                                                   \
        FOR_ELEMENTS(index, count, {                                                               \
            From a = AT(const From, first);                                                        \
            AT(To, out) = (To)(expression);                                                        \
        })                                                                                         \
    }

/* Truncates and saturates, with NaN as 0. */
#define TRUNCATION(DTYPE, Type)                                                                    \
    INLINE Type truncate_to_##DTYPE(float a) {                                                     \
        const bool is_signed = IS_NEGATIVE((Type) - 1);                                            \
        const Type greatest = (Type)(UINT64_MAX >> (64 - 8 * sizeof(Type) + is_signed));           \
        const float limit = (float)(greatest / 2 + 1) * 2, least = is_signed ? -limit : 0;         \
        float within = a < limit ? a : 0;                                                          \
        Type whole = (Type)(within > least ? within : least);                                      \
        return a >= limit ? greatest : whole;                                                      \
    }

#define FROM_TYPE(unused, DTYPE, Type, Word, read)                                                 \
    CONVERSION(DTYPE##_to_8, Type, uint8_t, read(a))                                               \
    CONVERSION(DTYPE##_to_16, Type, uint16_t, read(a))                                             \
    CONVERSION(DTYPE##_to_32, Type, uint32_t, read(a))                                             \
    CONVERSION(DTYPE##_to_64, Type, uint64_t, read(a))                                             \
    CONVERSION(DTYPE##_to_bool, Type, uint8_t, a != 0)                                             \
    CONVERSION(DTYPE##_to_float, Type, float, read(a))
#define TO_TYPE(unused, DTYPE, Type, ...)                                                          \
    TRUNCATION(DTYPE, Type)                                                                        \
    CONVERSION(float_to_##DTYPE, float, Type, truncate_to_##DTYPE(a))
EACH_INTEGER(FROM_TYPE, )
THE_BOOL(FROM_TYPE, )
EACH_INTEGER(TO_TYPE, )
CONVERSION(float_to_BOOL, float, uint8_t, a != 0)

#define X(unused, DTYPE, ...)                                                                      \
    [MPSX_FLOAT32][MPSX_##DTYPE] = float_to_##DTYPE,                                               \
    [MPSX_##DTYPE] = {[MPSX_INT8] = DTYPE##_to_8,    [MPSX_UINT8] = DTYPE##_to_8,                  \
                      [MPSX_INT16] = DTYPE##_to_16,  [MPSX_UINT16] = DTYPE##_to_16,                \
                      [MPSX_INT32] = DTYPE##_to_32,  [MPSX_UINT32] = DTYPE##_to_32,                \
                      [MPSX_INT64] = DTYPE##_to_64,  [MPSX_UINT64] = DTYPE##_to_64,                \
                      [MPSX_BOOL] = DTYPE##_to_bool, [MPSX_FLOAT32] = DTYPE##_to_float},
static mpsx_cpu_loop *const conversion_loops[MPSX_CPU_DTYPES][MPSX_CPU_DTYPES] = {
    EACH_INTEGER(X, ) THE_BOOL(X, )};
#undef X

/* ---- Reductions ------------------------------------------------------------------------------ */

/* It keeps several chains of results, so that one need not wait for another. */
INLINE float fold_floats(floats (*join)(floats, floats, floats), float identity,
                         const float *values, int64_t count) {
    enum { CHAINS = 4 };
    floats chains[CHAINS] = {splat(identity), splat(identity), splat(identity), splat(identity)};
    for (; count >= CHAINS * LANES; count -= CHAINS * LANES) {
        UNROLL for (int i = 0; i < CHAINS; i++, values += LANES) {
            chains[i] = join(chains[i], load(values), chains[i]);
        }
    }
    floats total = join(chains[0], chains[1], chains[0]);
    total = join(total, join(chains[2], chains[3], total), total);
    FOR_VECTORS(index, some, count,
                total = join(total, load_padded(values + index, some, identity), total));
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        total = join(total, spread(total, lane_numbers() ^ distance), total);
    }
    return total[0];
}

#define FOLD(name) static void name(void *out, const void *values, int64_t rows, int64_t length)

#define FOLD_OF_FLOATS(ID, join, identity)                                                         \
    FOLD(fold_##ID##_FLOAT32) {                                                                    \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            const float *first = (const float *)values + row * length;                             \
            ((float *)out)[row] = fold_floats(join##_of_FLOAT32, identity, first, length);         \
        }                                                                                          \
    }

#define FOLD_OF_TYPE(ID, join, DTYPE, Type, ...)                                                   \
    FOLD(fold_##ID##_##DTYPE) {                                                                    \
        Type identity = (Type)mpsx_reduction_identity(MPSX_REDUCE_##ID, MPSX_##DTYPE);             \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            Type total = identity;                                                                 \
            for (int64_t index = row * length; index < (row + 1) * length; index++) {              \
                total = join##_of_##DTYPE(total, ((const Type *)values)[index], 0);                \
            }                                                                                      \
            ((Type *)out)[row] = total;                                                            \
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

#define FOLD_ENTRY(ID, join, DTYPE, ...) [MPSX_REDUCE_##ID][MPSX_##DTYPE] = fold_##ID##_##DTYPE,
#define FLOAT_FOLD_ENTRY(ID, join, identity) FOLD_ENTRY(ID, join, FLOAT32, )
#define X(ID, name, exposure, join, identity, gives, ...)                                          \
    FOLDS_OF_##gives(FLOAT_FOLD_ENTRY, FOLD_ENTRY, ID, join, identity)
static mpsx_cpu_fold *const folds[MPSX_REDUCTION_COUNT][MPSX_CPU_DTYPES] = {
    MPSX_REDUCTION_TABLE(X)};
#undef X
