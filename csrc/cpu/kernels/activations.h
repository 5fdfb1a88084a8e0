/* Puts activations in the order in which a vector of packed codes gives up its elements, which
 * saves reordering the far larger weights. See mpsx_cpu_arrangement. */

typedef struct {
    words bytes[2]; /* of a word's even and odd nibbles */
    floats scales, sums;
} rounded_eights;

typedef struct {
    words bytes[1];
    floats scales, sums;
} rounded_fours;

typedef struct {
    uint32_t bytes[8][LANES];
    float scales[LANES], sums[LANES];
} rounded_blocks;

/* Gives each lane `length` neighbouring values, one in each vector. */
INLINE void deal(floats *vectors, const float *values, int length) {
    UNROLL for (int first = 0; first < length; first += LANES) {
        /* A vector longer than a lane's share has spare elements, which become spare rows. */
        floats tile[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            tile[lane] = load_some(values + lane * length + first, length);
        }
        transpose(tile);
        UNROLL for (int row = 0; row < LANES; row++) {
            if (row < length) {
                vectors[first + row] = tile[row];
            }
        }
    }
}

/* Rounds each lane's `length` values to signed bytes with one scale. `sums` is of the rounded
 * values, so that the zero points see just what the codes do. */
INLINE void round_lanes(const float *values, int length, int bits, void *bytes, void *scales,
                        void *sums) {
    floats vectors[32];
    deal(vectors, values, length);
    /* Compared as integers, a NaN is the largest, and so reaches the result through the scale. */
    floats largest = splat(1e-36f);
    for (int index = 0; index < length; index++) {
        floats magnitude = magnitude_of(vectors[index]);
        largest = select_floats((ints)magnitude > (ints)largest, magnitude, largest);
    }
    floats inverse = 127 / largest, total = splat(0);
    for (int word = 0; word < length / 4; word++) {
        words packed = {0};
        UNROLL for (int byte = 0; byte < 4; byte++) {
            int index = bits == 4 ? word / 2 * 8 + word % 2 + 2 * byte : 4 * word + byte;
            floats shifted = multiply_add(vectors[index], inverse, splat(ROUNDING_SHIFT));
            packed |= ((words)shifted & 255) << 8 * byte;
            total += shifted - ROUNDING_SHIFT;
        }
        store((words *)bytes + word, (floats)packed);
    }
    floats scale = largest * (1.0f / 127);
    store(scales, scale);
    store(sums, total * scale);
}

/* The kernel masks each code where it lies in its half of the word, which saves a shift, so the
 * values are divided by their places' powers of two. Their sum follows them. */
INLINE void factor_lanes(floats *out, const float *values, int bits) {
    floats vectors[8], sums = splat(0);
    deal(vectors, values, 32 / bits);
    UNROLL for (int place = 0; place < 32 / bits; place++) {
        out[place] = vectors[place] / (float)(1 << place * bits % 16);
        sums += vectors[place];
    }
    out[32 / bits] = sums;
}

#define ROUND_ALL(Rounded, length)                                                                 \
    for (Rounded *next = out; values < end; values += (length) * LANES, next++) {                  \
        round_lanes(values, length, bits, next->bytes, &next->scales, &next->sums);                \
    }

INLINE void arrange_for(int bits, void *out, const float *values, const float *end,
                        mpsx_cpu_arrangement arrangement) {
    int length = 32 / bits;
    if (arrangement == MPSX_CPU_ROUNDED_BLOCKS) {
        ROUND_ALL(rounded_blocks, 32)
    } else if (arrangement == MPSX_CPU_ROUNDED_WORDS && bits == 4) {
        ROUND_ALL(rounded_eights, 8)
    } else if (arrangement == MPSX_CPU_ROUNDED_WORDS) {
        ROUND_ALL(rounded_fours, 4)
    } else if (arrangement == MPSX_CPU_FACTORED_WORDS) {
        for (floats *next = out; values < end; values += length * LANES, next += length + 1) {
            factor_lanes(next, values, bits);
        }
    } else {
        for (floats *next = out; values < end; values += length * LANES, next += length) {
            deal(next, values, length);
        }
    }
}

static void arrange(void *out, const float *values, int64_t count, mpsx_cpu_arrangement arrangement,
                    int32_t bits) {
    if (bits == 4) {
        arrange_for(4, out, values, values + count, arrangement);
    } else {
        arrange_for(8, out, values, values + count, arrangement);
    }
}
