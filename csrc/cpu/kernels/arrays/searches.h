/* The loops of argmax and argmin: see mpsx_cpu_searches. */

#define IS_NAN(Type, x) ((Type)0.5 != 0 && (float)(x) != (float)(x))

#define SEEK(name, Type, read, beats)                                                              \
    static void name(void *extremes, int32_t *places, const mpsx_cpu_terms *terms,                 \
                     int32_t first) {                                                              \
        const int64_t length = terms->length;                                                      \
        for (int32_t row = 0; row < terms->rows; row++) {                                          \
            const Type *values = (const Type *)terms->values + row * terms->stride;                \
            INDEPENDENT for (int64_t index = 0; index < length; index++) {                         \
                Type x = read(values[index]), known = read(((Type *)extremes)[index]);             \
                bool wins = (int)(x beats known) | ((int)IS_NAN(Type, x) & !IS_NAN(Type, known));  \
                ((Type *)extremes)[index] = wins ? x : known;                                      \
                places[index] = wins ? first + row : places[index];                                \
            }                                                                                      \
        }                                                                                          \
    }

/* A mask of the elements, of `size` bytes, that equal `wanted`. */
INLINE ints matches_of(int size, bool is_float, bool is_nan, words x, words wanted) {
#define EQUAL_AS(Element)                                                                          \
    if (size == sizeof(Element)) {                                                                 \
        typedef Element vector __attribute__((vector_size(sizeof(words))));                        \
        return (ints)((vector)x == (vector)wanted);                                                \
    }
    if (is_float) {
        return is_nan ? (floats)x != (floats)x : (floats)x == (floats)wanted;
    }
    EQUAL_AS(uint8_t)
    EQUAL_AS(uint16_t)
    EQUAL_AS(uint64_t)
    return x == wanted;
}

#define FIND_VECTORS 4

INLINE int64_t find_match(int size, bool is_float, bool is_nan, const char *values, int64_t count,
                          words wanted) {
    const int64_t end = count * size, step = sizeof(words);
    int64_t at = 0;
    for (; at + FIND_VECTORS * step < end; at += FIND_VECTORS * step) {
        ints any = {0};
        UNROLL for (int i = 0; i < FIND_VECTORS; i++) {
            any |= matches_of(size, is_float, is_nan, (words)load(values + at + i * step), wanted);
        }
        if (lane_bits(size < 4 ? any != 0 : any) != 0) {
            break;
        }
    }
    /* These need no branch that depends on the values. */
    uint64_t lanes = 0;
    ints masks[FIND_VECTORS];
    UNROLL for (int i = 0; i < FIND_VECTORS; i++) {
        int64_t left = end - at - i * step;
        if (left > 0) {
            const char *address = values + at + i * step;
            masks[i] =
                matches_of(size, is_float, is_nan,
                           left >= step ? (words)load(address) : load_bytes(address, left), wanted);
            lanes |= (uint64_t)lane_bits(size < 4 ? masks[i] != 0 : masks[i]) << i * LANES;
        }
    }
    if (lanes == 0) {
        return count - 1;
    }
    int lane = __builtin_ctzll(lanes);
    int byte = size < 4 ? __builtin_ctz((uint32_t)masks[lane / LANES][lane % LANES]) / 8 : 0;
    return mpsx_min((at + 4 * lane + byte) / size, count - 1);
}

#define SEEKS(unused, DTYPE, Type, ...)                                                            \
    SEEK(seek_greatest_##DTYPE, Type, AS_IS, >)                                                    \
    SEEK(seek_least_##DTYPE, Type, AS_IS, <)                                                       \
    static int64_t find_##DTYPE(const void *values, int64_t count, const void *extreme) {          \
        typedef Type vector __attribute__((vector_size(sizeof(words))));                           \
        const Type one = *(const Type *)extreme;                                                   \
        const words wanted = (words)((vector){0} + one);                                           \
        return IS_NAN(Type, one) ? find_match(4, true, true, values, count, wanted)                \
                                 : find_match(sizeof one, MPSX_##DTYPE == MPSX_FLOAT32, false,     \
                                              values, count, wanted);                              \
    }
EACH_INTEGER(SEEKS, )
SEEKS(, FLOAT32, float, )
SEEK(seek_greatest_BOOL, uint8_t, AS_TRUTH, >)
SEEK(seek_least_BOOL, uint8_t, AS_TRUTH, <)

/* The first of 8 bools that has this truth, or 8. A borrow only marks bytes after a zero. */
INLINE int first_of_eight(bool truth, const uint8_t *values) {
    uint64_t bytes;
    memcpy(&bytes, values, sizeof bytes);
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t marks = truth ? bytes : (bytes - ones) & ~bytes & ones << 7;
    return marks != 0 ? __builtin_ctzll(marks) / 8 : 8;
}

/* The first place of a bool that has this truth, or `count`. */
INLINE int64_t find_truth(bool truth, const uint8_t *values, int64_t count) {
    const int64_t step = sizeof(words);
    int64_t at = 0;
    if (count >= 8 && first_of_eight(truth, values) < 8) {
        return first_of_eight(truth, values);
    }
    for (; at + FIND_VECTORS * step <= count; at += FIND_VECTORS * step) {
        words marks = {0};
        UNROLL for (int i = 0; i < FIND_VECTORS; i++) {
            words x = (words)load(values + at + i * step);
            marks |= truth ? x : (x - 0x01010101) & ~x & 0x80808080;
        }
        if (lane_bits(marks != 0) != 0) {
            break;
        }
    }
    for (; at + 8 <= count; at += 8) {
        int first = first_of_eight(truth, values + at);
        if (first < 8) {
            return at + first;
        }
    }
    while (at < count && (values[at] != 0) != truth) {
        at++;
    }
    return at;
}

static void find_truths(int64_t *places, const mpsx_cpu_terms *terms, bool truth) {
    for (int64_t row = 0; row < terms->rows; row++) {
        const uint8_t *values = (const uint8_t *)terms->values + row * terms->stride;
        places[row] = truth ? find_truth(true, values, terms->length)
                            : find_truth(false, values, terms->length);
    }
}

#define X(unused, DTYPE, ...)                                                                      \
    [MPSX_##DTYPE] = {{seek_greatest_##DTYPE, seek_least_##DTYPE}, find_##DTYPE},
static const mpsx_cpu_searches searches[MPSX_CPU_DTYPES] = {
    [MPSX_BOOL] = {{seek_greatest_BOOL, seek_least_BOOL}, NULL}, EACH_INTEGER(X, ) X(, FLOAT32, )};
#undef X
