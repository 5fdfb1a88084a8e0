/* The loops of expressions, expanded from the tables: see mpsx_cpu_loop. */

#define float_to_bits mpsx_float_to_bits
#define UNUSED __attribute__((unused))
#define LOOP(name)                                                                                 \
    static void name(void *out, const void *first UNUSED, const void *second UNUSED,               \
                     const void *third UNUSED, int64_t count, uint32_t repeats UNUSED)

/* Where an argument has element `at`, which starts a vector or a group. */
#define PLACE(argument, at) ((at) & ((int64_t)(repeats >> BIT_OF_##argument & 1) - 1))
enum { BIT_OF_first, BIT_OF_second, BIT_OF_third };

/* In whole groups, so that the compiler's vectors need no remainder. */
#define FOR_ELEMENTS(index, count, ...)                                                            \
    for (int64_t start = 0; start < count; start += MPSX_CPU_GROUP) {                              \
        INDEPENDENT for (int64_t index = 0; index < MPSX_CPU_GROUP; index++) {                     \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }
#define AT(Type, argument) ((const Type *)argument + PLACE(argument, start))[index]
#define RESULT(Type) ((Type *)out + start)[index]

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

INLINE void store_floats_as(void *base, int64_t index, mpsx_dtype dtype, floats values) {
    if (dtype == MPSX_FLOAT32) {
        store((float *)base + index, values);
    } else if (dtype == MPSX_FLOAT16) {
        store_float16((uint16_t *)base + index, values);
    } else {
        store_bfloat16((uint16_t *)base + index, values);
    }
}

#define VECTOR(argument, DTYPE) load_as_floats(argument, PLACE(argument, at), MPSX_##DTYPE, LANES)
#define FLOAT_LOOP(ID, DTYPE)                                                                      \
    LOOP(ID##_##DTYPE) {                                                                           \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            store_floats_as(out, at, MPSX_##DTYPE,                                                 \
                            ID##_of_FLOAT32(VECTOR(first, DTYPE), VECTOR(second, DTYPE),           \
                                            VECTOR(third, DTYPE)));                                \
        }                                                                                          \
    }

#define OF_FLOATS(ID, kind, real, whole)                                                           \
    INLINE floats ID##_of_FLOAT32(floats a UNUSED, floats b UNUSED, floats c UNUSED) {             \
        return real;                                                                               \
    }                                                                                              \
    FLOAT_LOOP(ID, FLOAT32)

#define TEST_OF_FLOATS(ID, kind, real, whole)                                                      \
    LOOP(ID##_FLOAT32) {                                                                           \
        FOR_ELEMENTS(index, count, {                                                               \
            float a = AT(float, first), b UNUSED = AT(float, second);                              \
            RESULT(uint8_t) = real;                                                                \
        })                                                                                         \
    }

/* A group of integers goes through its exponents' bits together, which the compiler can vectorize.
 * Of a negative exponent, only the last bit matters. */
#define POWERS(Type, Word)                                                                         \
    for (int64_t start = 0; start < count; start += MPSX_CPU_GROUP) {                              \
        Word bases[MPSX_CPU_GROUP], exponents[MPSX_CPU_GROUP], powers[MPSX_CPU_GROUP];             \
        for (int index = 0; index < MPSX_CPU_GROUP; index++) {                                     \
            Type a = AT(Type, first), b = AT(Type, second);                                        \
            bases[index] = (Word)a;                                                                \
            exponents[index] = IS_NEGATIVE(b) ? (Word)b & 1 : (Word)b;                             \
            bool is_unit = ((Word)a == 1) | ((Word)a + 1 == 0);                                    \
            powers[index] = IS_NEGATIVE(b) ? is_unit : 1;                                          \
        }                                                                                          \
        for (Word left = 1; left != 0;) {                                                          \
            left = 0;                                                                              \
            for (int index = 0; index < MPSX_CPU_GROUP; index++) {                                 \
                powers[index] *= 1 + ((bases[index] - 1) & -(exponents[index] & 1));               \
                bases[index] *= bases[index];                                                      \
                left |= exponents[index] >>= 1;                                                    \
            }                                                                                      \
        }                                                                                          \
        for (int index = 0; index < MPSX_CPU_GROUP; index++) {                                     \
            RESULT(Type) = (Type)powers[index];                                                    \
        }                                                                                          \
    }

/* Few instruction sets shift narrow lanes by counts of their own, so each element of `bits` is
 * shifted within its word. */
INLINE void shift_in_words(uint32_t bits, bool goes_left, bool is_signed, char *out,
                           const char *first, const char *second, int64_t count, uint32_t repeats) {
    typedef uint32_t word __attribute__((aligned(1), may_alias));
    const uint32_t size = bits / 8, low = UINT32_MAX >> (32 - bits);
    for (int64_t start = 0; start < count; start += MPSX_CPU_GROUP) {
        const word *values = (const word *)(first + PLACE(first, start) * size);
        const word *counts = (const word *)(second + PLACE(second, start) * size);
        word *results = (word *)(out + start * size);
        INDEPENDENT for (int64_t index = 0; index < MPSX_CPU_GROUP * size / 4; index++) {
            uint32_t a = values[index], b = counts[index], result = 0;
            UNROLL for (uint32_t part = 0; part < 4 / size; part++) {
                const uint32_t below = part * bits, above = 32 - bits - below, mask = low << below;
                uint32_t given = b >> below & low, by = given < bits ? given : bits;
                result |= mask & (goes_left   ? (a & mask) << by
                                  : is_signed ? (uint32_t)((int32_t)(a << above) >> by) >> above
                                              : (a & mask) >> by);
            }
            results[index] = result;
        }
    }
}

#define OF_TYPE(ID, kind, whole, DTYPE, Type, Word, read)                                          \
    INLINE Type ID##_of_##DTYPE(Type a UNUSED, Type b UNUSED, Type c UNUSED) {                     \
        typedef Word WORD UNUSED;                                                                  \
        Type result = (Type)(whole);                                                               \
        return MPSX_##DTYPE == MPSX_BOOL ? result & 1 : result;                                    \
    }                                                                                              \
    LOOP(ID##_##DTYPE) {                                                                           \
        if (MPSX_##ID == MPSX_POW) {                                                               \
            POWERS(Type, Word)                                                                     \
            return;                                                                                \
        }                                                                                          \
        if (sizeof(Type) <= 2 &&                                                                   \
            (MPSX_##ID == MPSX_BITWISE_LEFT_SHIFT || MPSX_##ID == MPSX_BITWISE_RIGHT_SHIFT)) {     \
            shift_in_words(8 * sizeof(Type), MPSX_##ID == MPSX_BITWISE_LEFT_SHIFT,                 \
                           IS_NEGATIVE((Type) - 1), out, first, second, count, repeats);           \
            return;                                                                                \
        }                                                                                          \
        FOR_ELEMENTS(index, count, {                                                               \
            Type a = MPSX_TAKES_##kind == MPSX_TAKES_SELECTION ? AT(uint8_t, first) != 0           \
                                                               : read(AT(Type, first));            \
            Type result = ID##_of_##DTYPE(a, read(AT(Type, second)), read(AT(Type, third)));       \
            if (MPSX_TAKES_##kind == MPSX_TAKES_TEST) {                                            \
                RESULT(uint8_t) = (uint8_t)result;                                                 \
            } else {                                                                               \
                RESULT(Type) = result;                                                             \
            }                                                                                      \
        })                                                                                         \
    }
#define OF_INTEGERS(ID, kind, real, whole) EACH_INTEGER(OF_TYPE, ID, kind, whole)
#define OF_BOOLS(ID, kind, real, whole) THE_BOOL(OF_TYPE, ID, kind, whole)

#define X(ID, name, exposure, arity, kind, real, whole, ...)                                       \
    MPSX_FOR_##kind(OF_FLOATS, TEST_OF_FLOATS, OF_INTEGERS, OF_BOOLS, ID, kind, real, whole)
MPSX_ELEMENTWISE_TABLE(X)
#undef X

#define CONVERSION(name, From, To, expression)                                                     \
    LOOP(name) {                                                                                   \
        FOR_ELEMENTS(index, count, {                                                               \
            From a = AT(From, first);                                                              \
            RESULT(To) = (To)(expression);                                                         \
        })                                                                                         \
    }

/* These cost less than widening halves in a pass of its own would. */
/* clang-format off */
#define EACH_CHEAP_FUNCTION(X) \
    X(ADD) X(SUBTRACT) X(MULTIPLY) X(DIVIDE) X(SQUARE) X(MAXIMUM) X(MINIMUM) X(CLIP) X(RELU) \
    X(RECIPROCAL) X(SQRT) X(ROUND) X(FLOOR) X(CEIL) X(TRUNC)
/* clang-format on */
#define X(ID) FLOAT_LOOP(ID, FLOAT16) FLOAT_LOOP(ID, BFLOAT16)
EACH_CHEAP_FUNCTION(X)
#undef X

#define HALVES(argument) (*(const bits *)((const uint16_t *)argument + PLACE(argument, at)))
#define SIGN_LOOP(name, result)                                                                    \
    LOOP(name) {                                                                                   \
        typedef uint16_t bits __attribute__((vector_size(2 * LANES), aligned(2), may_alias));      \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            *(bits *)((uint16_t *)out + at) = result;                                              \
        }                                                                                          \
    }
SIGN_LOOP(negate_halves, HALVES(first) ^ 0x8000)
SIGN_LOOP(unsign_halves, HALVES(first) & 0x7fff)
SIGN_LOOP(sign_halves, (HALVES(first) & 0x7fff) | (HALVES(second) & 0x8000))

#define ENTRY(ID, DTYPE, ...) [MPSX_##ID][MPSX_##DTYPE] = ID##_##DTYPE,
#define FLOAT_ENTRY(ID) ENTRY(ID, FLOAT32, )
#define INTEGER_ENTRIES(ID) EACH_INTEGER(ENTRY, ID)
#define BOOL_ENTRY(ID) ENTRY(ID, BOOL, )
#define X(ID, name, exposure, arity, kind, ...)                                                    \
    MPSX_FOR_##kind(FLOAT_ENTRY, FLOAT_ENTRY, INTEGER_ENTRIES, BOOL_ENTRY, ID)
#define HALF_FUNCTION(ID) ENTRY(ID, FLOAT16, ) ENTRY(ID, BFLOAT16, )
#define OF_HALF_BITS(ID, loop) [MPSX_##ID][MPSX_FLOAT16] = loop, [MPSX_##ID][MPSX_BFLOAT16] = loop
static mpsx_cpu_loop *const function_loops[MPSX_FUNCTION_COUNT][MPSX_CPU_DTYPES] = {
    [MPSX_WHERE][MPSX_FLOAT32] = WHERE_UINT32,
    OF_HALF_BITS(WHERE, WHERE_UINT16),
    OF_HALF_BITS(NEGATIVE, negate_halves),
    OF_HALF_BITS(ABS, unsign_halves),
    OF_HALF_BITS(COPYSIGN, sign_halves),
    EACH_CHEAP_FUNCTION(HALF_FUNCTION) MPSX_ELEMENTWISE_TABLE(X)};
#undef X

/* ---- Integers with one second argument ------------------------------------------------------- */

/* There are no instructions that multiply or shift bytes. These go in pairs. */
INLINE void multiply_bytes(void *out, const void *first, uint16_t b, int64_t count,
                           uint32_t repeats) {
    typedef uint16_t pairs __attribute__((vector_size(sizeof(words))));
    for (int64_t start = 0; start < count; start += MPSX_CPU_GROUP) {
        UNROLL for (int at = 0; at < MPSX_CPU_GROUP; at += sizeof(pairs)) {
            pairs a = (pairs)load((const char *)first + PLACE(first, start) + at);
            store((char *)out + start + at, (floats)((a * b & 0xff) | (a & 0xff00) * b));
        }
    }
}

/* Dividing by 2 or more is multiplying by a scaled inverse, as in Granlund and Montgomery's
 * "Division by invariant integers using multiplication". A negative `a` is complemented, and so is
 * its quotient, which floors that. `Wide` has twice the bits of `Bits`. */
#define DIVISION(DTYPE, Type, Bits, Wide)                                                          \
    INLINE void divide_##DTYPE(bool gives_rest, void *out, const void *first, Bits b,              \
                               int64_t count, uint32_t repeats) {                                  \
        const int bits = 8 * sizeof b, power = 64 - __builtin_clzll(b - UINT64_C(1));              \
        const bool is_signed = IS_NEGATIVE((Type) - 1); /* which leaves a bit to spare */          \
        const Bits inverse = (Bits)(is_signed ? ((Wide)1 << (bits - 1 + power)) / b + 1            \
                                              : (Wide)((((Wide)1 << power) - b) << bits) / b + 1); \
        const uint16_t byte_inverse = (uint16_t)(UINT16_MAX / b + 1);                              \
        FOR_ELEMENTS(index, count, {                                                               \
            Bits a = (Bits)AT(Type, first), sign = IS_NEGATIVE((Type)a) ? (Bits) - 1 : 0;          \
            Bits size = a ^ sign, high = (Bits)((Wide)size * inverse >> bits);                     \
            Bits sum = is_signed ? high : high + (Bits)((Bits)(size - high) >> 1);                 \
            Bits floored = sign ^ (Bits)(bits == 8 ? (uint32_t)size * byte_inverse >> 16           \
                                                   : (Bits)(sum >> ((power - 1) & (bits - 1))));   \
            RESULT(Bits) = gives_rest ? (Bits)(a - 1u * floored * b) : floored;                    \
        })                                                                                         \
    }                                                                                              \
    NUMBER_LOOP(FLOOR_DIVIDE, DTYPE, Type, b > 1,                                                  \
                divide_##DTYPE(false, out, first, (Bits)b, count, repeats))                        \
    NUMBER_LOOP(REMAINDER, DTYPE, Type, b > 1,                                                     \
                divide_##DTYPE(true, out, first, (Bits)b, count, repeats))

#define OF_BYTES(DTYPE, Type)                                                                      \
    DIVISION(DTYPE, Type, uint8_t, uint16_t)                                                       \
    NUMBER_LOOP(MULTIPLY, DTYPE, uint8_t, true, multiply_bytes(out, first, b, count, repeats))     \
    NUMBER_LOOP(BITWISE_LEFT_SHIFT, DTYPE, uint8_t, b < 8,                                         \
                multiply_bytes(out, first, 1 << b, count, repeats))                                \
    NUMBER_LOOP(BITWISE_RIGHT_SHIFT, DTYPE, uint8_t, b > 0 && b < 8,                               \
                divide_##DTYPE(false, out, first, 1 << b, count, repeats))

#define OF_WIDER(DTYPE, Type, Bits, Wide)                                                          \
    DIVISION(DTYPE, Type, Bits, Wide)                                                              \
    NUMBER_LOOP(BITWISE_LEFT_SHIFT, DTYPE, Bits, b < 8 * sizeof b,                                 \
                FOR_ELEMENTS(index, count, RESULT(Bits) = (Bits)(AT(Bits, first) << (int)b)))      \
    NUMBER_LOOP(BITWISE_RIGHT_SHIFT, DTYPE, Bits, b < 8 * sizeof b,                                \
                FOR_ELEMENTS(index, count, RESULT(Type) = (Type)(AT(Type, first) >> (int)b)))

#define NUMBER_LOOP(ID, DTYPE, Type, is_usual, ...)                                                \
    LOOP(ID##_##DTYPE##_by_number) {                                                               \
        const Type b = *(const Type *)second;                                                      \
        if (is_usual) {                                                                            \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            ID##_##DTYPE(out, first, second, third, count, repeats);                               \
        }                                                                                          \
    }

OF_BYTES(INT8, int8_t)
OF_BYTES(UINT8, uint8_t)
OF_WIDER(INT16, int16_t, uint16_t, uint32_t)
OF_WIDER(UINT16, uint16_t, uint16_t, uint32_t)
OF_WIDER(INT32, int32_t, uint32_t, uint64_t)
OF_WIDER(UINT32, uint32_t, uint32_t, uint64_t)
OF_WIDER(INT64, int64_t, uint64_t, __uint128_t)
OF_WIDER(UINT64, uint64_t, uint64_t, __uint128_t)

#define X(ID, DTYPE, ...) [MPSX_##ID][MPSX_##DTYPE] = ID##_##DTYPE##_by_number,
static mpsx_cpu_loop *const number_loops[MPSX_FUNCTION_COUNT][MPSX_CPU_DTYPES] = {
    X(MULTIPLY, INT8, ) X(MULTIPLY, UINT8, ) EACH_INTEGER(X, FLOOR_DIVIDE)
        EACH_INTEGER(X, REMAINDER) EACH_INTEGER(X, BITWISE_LEFT_SHIFT)
            EACH_INTEGER(X, BITWISE_RIGHT_SHIFT)};
#undef X

/* ---- Conversions ----------------------------------------------------------------------------- */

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

/* Rounding to odd keeps a trace of the lost bits, so that rounding again gives what rounding once
 * would have. A large integer keeps from 13 to 24 bits, which a float holds. */
#define WIDE_TO_BFLOAT16(DTYPE, Type)                                                              \
    LOOP(DTYPE##_to_bfloat16) {                                                                    \
        for (int64_t start = 0; start < count; start += MPSX_CPU_GROUP) {                          \
            float odd[MPSX_CPU_GROUP];                                                             \
            for (int64_t index = 0; index < MPSX_CPU_GROUP; index++) {                             \
                Type a = AT(Type, first), size = IS_NEGATIVE(a) ? ~a : a, lost = 0;                \
                UNROLL for (int step = 1; step <= (sizeof a == 4 ? 1 : 4); step++) {               \
                    lost |= -(Type)(size >> 12 * step >> 12 != 0) & (((Type)1 << 12 * step) - 1);  \
                }                                                                                  \
                odd[index] = (float)((a | ((a & lost) + lost)) & ~lost);                           \
            }                                                                                      \
            store_halves((uint16_t *)out + start, MPSX_BFLOAT16, odd, MPSX_CPU_GROUP);             \
        }                                                                                          \
    }
WIDE_TO_BFLOAT16(INT32, int32_t)
WIDE_TO_BFLOAT16(UINT32, uint32_t)
WIDE_TO_BFLOAT16(INT64, int64_t)
WIDE_TO_BFLOAT16(UINT64, uint64_t)

#define HALF_CONVERSIONS(DTYPE, store_half)                                                        \
    LOOP(DTYPE##_to_float) {                                                                       \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            store((float *)out + at, VECTOR(first, DTYPE));                                        \
        }                                                                                          \
    }                                                                                              \
    LOOP(float_to_##DTYPE) {                                                                       \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            store_half((uint16_t *)out + at, VECTOR(first, FLOAT32));                              \
        }                                                                                          \
    }                                                                                              \
    LOOP(round_to_##DTYPE) {                                                                       \
        for (int64_t at = 0; at < count; at += LANES) {                                            \
            uint16_t narrow[LANES];                                                                \
            store_half(narrow, VECTOR(first, FLOAT32));                                            \
            store((float *)out + at, load_as_floats(narrow, 0, MPSX_##DTYPE, LANES));              \
        }                                                                                          \
    }
HALF_CONVERSIONS(FLOAT16, store_float16)
HALF_CONVERSIONS(BFLOAT16, store_bfloat16)

#define WIDE_ENTRY(DTYPE) [MPSX_##DTYPE][MPSX_BFLOAT16] = DTYPE##_to_bfloat16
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
    EACH_INTEGER(X, ) THE_BOOL(X, ) HALF_ENTRIES(FLOAT16) HALF_ENTRIES(BFLOAT16) WIDE_ENTRY(INT32),
    WIDE_ENTRY(UINT32), WIDE_ENTRY(INT64), WIDE_ENTRY(UINT64)};
#undef X
