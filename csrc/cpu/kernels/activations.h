/* Reorders activations to match the order in which a vector of packed codes unpacks, which saves
 * reordering the far larger weights. See mpsx_cpu_arrangement. */

/* What one step needs of a row. A lane's values are scale * (digit 1 + digit 2 / DIGIT_BASE + ...).
 * `sums` adds those rounded values, so zero points multiply the same numbers as codes do. */
typedef struct {
    floats scales, sums;
    words bytes[]; /* four neighbouring values' first digits, then their second, and so on */
} digit_step;

/* Digits go from -127 to 127, since not every instruction takes -128. */
#define DIGIT_BASE 254.0f

/* Of a step in which each lane has `length` values. */
INLINE int64_t step_size(int digits, int length) {
    return (digits == 0 ? length : 2 + length / 4 * digits) * (int64_t)sizeof(floats);
}

/* Which of a vector's worth of runs of four words goes to a lane, in transpose_fours. */
#define RUN_OF_LANE(lane) ((lane) % 4 * (LANES / 4) + (lane) / 4)

/* Gives each lane `length` neighbouring values, one in each vector. */
INLINE void deal(floats *vectors, const float *values, int length, bool is_wide) {
    UNROLL for (int first = 0; first < length; first += LANES) {
        /* A vector longer than a lane's share has spare elements, which become spare rows. */
        floats tile[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            int run = is_wide ? RUN_OF_LANE(lane) : lane;
            tile[lane] = load_some(values + run * length + first, length);
        }
        transpose(tile);
        UNROLL for (int row = 0; row < LANES; row++) {
            if (row < length) {
                vectors[first + row] = tile[row];
            }
        }
    }
}

INLINE void write_digits(digit_step *out, const floats *vectors, int length, int bits, int digits) {
    /* Compared as integers, a NaN is the largest, and so reaches the result through the scale. The
     * least keeps the scale a normal number. */
    floats largest = splat(2e-36f);
    for (int index = 0; index < length; index++) {
        floats magnitude = magnitude_of(vectors[index]);
        largest = choose((ints)magnitude > (ints)largest, magnitude, largest);
    }
    floats inverse = 127 / largest, totals[MPSX_CPU_EXACT_DIGITS] = {0};
    for (int word = 0; word < length / 4; word++) {
        words packed[MPSX_CPU_EXACT_DIGITS] = {0};
        UNROLL for (int byte = 0; byte < 4; byte++) {
            /* The even nibbles of a word of codes come out before its odd ones. */
            int index = bits == 4 ? word / 2 * 8 + word % 2 + 2 * byte : 4 * word + byte;
            floats rest = vectors[index], factor = inverse;
            UNROLL for (int digit = 0; digit < digits; digit++) {
                floats shifted = multiply_add(rest, factor, splat(ROUNDING_SHIFT));
                packed[digit] |= ((words)shifted & 255) << 8 * byte;
                totals[digit] += shifted - ROUNDING_SHIFT;
                rest = multiply_add(rest, factor, ROUNDING_SHIFT - shifted);
                factor = splat(DIGIT_BASE);
            }
        }
        UNROLL for (int digit = 0; digit < digits; digit++) {
            out->bytes[word * digits + digit] = packed[digit];
        }
    }
    floats total = totals[digits - 1];
    UNROLL for (int digit = digits - 2; digit >= 0; digit--) {
        total = multiply_add(total, splat(1 / DIGIT_BASE), totals[digit]);
    }
    out->scales = 1 / inverse;
    out->sums = total * out->scales;
}

/* Writes `steps` steps for one of the rows, and returns where those of all the rows end. */
INLINE char *arrange_steps(int bits, int digits, int length, bool is_wide, char *out,
                           const float *values, int64_t steps, int64_t row, int64_t rows) {
    int64_t size = step_size(digits, length);
    for (; steps > 0; steps--, values += length * LANES, out += rows * size) {
        floats vectors[32];
        deal(digits == 0 ? (floats *)(out + row * size) : vectors, values, length, is_wide);
        if (digits > 0) {
            write_digits((digit_step *)(out + row * size), vectors, length, bits, digits);
        }
    }
    return out;
}

INLINE void arrange_row(int bits, int digits, bool has_wide_steps, char *out, const float *values,
                        int64_t count, int64_t row, int64_t rows) {
    int length = 32 / bits;
    if (has_wide_steps) {
        int64_t steps = count / (4 * length * LANES);
        out = arrange_steps(bits, digits, 4 * length, true, out, values, steps, row, rows);
        values += steps * 4 * length * LANES;
        count -= steps * 4 * length * LANES;
    }
    arrange_steps(bits, digits, length, false, out, values, mpsx_divide_up(count, length * LANES),
                  row, rows);
}

/* Calls an inline function with the arrangement's bits and digits as constant first arguments. */
#define WITH_DIGITS(bits, digits, function, ...)                                                   \
    ((digits) == 0   ? function(bits, 0, __VA_ARGS__)                                              \
     : (digits) == 1 ? function(bits, 1, __VA_ARGS__)                                              \
                     : function(bits, MPSX_CPU_EXACT_DIGITS, __VA_ARGS__))

static void arrange(void *out, const float *values, int64_t count,
                    const mpsx_cpu_arrangement *arrangement, int64_t row, int64_t rows) {
    if (arrangement->bits == 4) {
        WITH_DIGITS(4, arrangement->digits, arrange_row, arrangement->has_wide_steps, out, values,
                    count, row, rows);
    } else {
        WITH_DIGITS(8, arrangement->digits, arrange_row, arrangement->has_wide_steps, out, values,
                    count, row, rows);
    }
}

static void round_blocks(void *out, const float *values, int64_t count, int32_t bits) {
    int64_t steps = mpsx_divide_up(count, 32 * LANES);
    if (bits == 4) {
        arrange_steps(4, 1, 32, false, out, values, steps, 0, 1);
    } else {
        arrange_steps(8, 1, 32, false, out, values, steps, 0, 1);
    }
}

/* Digits match a float's precision only relative to the largest value in their lane. That is too
 * little if a few values are far larger than the rest, since their weights might be 0. So a row's
 * root mean square may be at most this many times the geometric mean of its nonzero values. */
#define MOST_UNEVENNESS 32.0f
/* Past this, sums that leave out the weights' scales could overflow. */
#define LARGEST_TYPICAL 1e19f

static bool suits_digits(const float *values, int64_t count) {
    /* A float's bits are close to its logarithm, so their mean is close to the geometric mean's. */
    floats logarithms = splat(0), nonzero = splat(0), squares = splat(0);
    FOR_VECTORS(index, some, count, {
        floats bits = to_floats((words)magnitude_of(load_some(values + index, some)));
        logarithms += bits;
        nonzero += choose(bits > 0, splat(1), splat(0));
    });
    float terms = sum_lanes(nonzero);
    if (terms == 0) {
        return true;
    }
    floats typical = (floats)((words){0} + (uint32_t)(sum_lanes(logarithms) / terms));
    floats inverse = 1 / typical;
    FOR_VECTORS(index, some, count, {
        floats relative = load_some(values + index, some) * inverse;
        squares = multiply_add(relative, relative, squares);
    });
    return fabsf(typical[0]) < LARGEST_TYPICAL &&
           sum_lanes(squares) <= terms * MOST_UNEVENNESS * MOST_UNEVENNESS;
}
