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

#define HALF_CONVERSIONS(DTYPE, store_half)                                                        \
    LOOP(DTYPE##_to_float) {                                                                       \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            store((float *)out + at, load_as_floats(first, at, MPSX_##DTYPE, LANES));              \
        }                                                                                          \
    }                                                                                              \
    LOOP(float_to_##DTYPE) {                                                                       \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            store_half((uint16_t *)out + at, load((const float *)first + at));                     \
        }                                                                                          \
    }                                                                                              \
    LOOP(round_to_##DTYPE) {                                                                       \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            uint16_t narrow[LANES];                                                                \
            store_half(narrow, load((const float *)first + at));                                   \
            store((float *)out + at, load_as_floats(narrow, 0, MPSX_##DTYPE, LANES));              \
        }                                                                                          \
    }
HALF_CONVERSIONS(FLOAT16, store_float16)
HALF_CONVERSIONS(BFLOAT16, store_bfloat16)

#define HALF_ENTRIES(DTYPE)                                                                        \
    [MPSX_FLOAT32][MPSX_##DTYPE] = float_to_##DTYPE,                                               \
    [MPSX_##DTYPE] = {[MPSX_FLOAT32] = DTYPE##_to_float, [MPSX_##DTYPE] = round_to_##DTYPE},
#define X(unused, DTYPE, ...)                                                                      \
    [MPSX_FLOAT32][MPSX_##DTYPE] = float_to_##DTYPE,                                               \
    [MPSX_##DTYPE] = {[MPSX_INT8] = DTYPE##_to_8,    [MPSX_UINT8] = DTYPE##_to_8,                  \
                      [MPSX_INT16] = DTYPE##_to_16,  [MPSX_UINT16] = DTYPE##_to_16,                \
                      [MPSX_INT32] = DTYPE##_to_32,  [MPSX_UINT32] = DTYPE##_to_32,                \
                      [MPSX_INT64] = DTYPE##_to_64,  [MPSX_UINT64] = DTYPE##_to_64,                \
                      [MPSX_BOOL] = DTYPE##_to_bool, [MPSX_FLOAT32] = DTYPE##_to_float},
static mpsx_cpu_loop *const conversion_loops[MPSX_CPU_DTYPES][MPSX_CPU_DTYPES] = {
    EACH_INTEGER(X, ) THE_BOOL(X, ) HALF_ENTRIES(FLOAT16) HALF_ENTRIES(BFLOAT16)};
#undef X
