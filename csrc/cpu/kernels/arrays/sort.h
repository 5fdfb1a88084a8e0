/* The steps of a quicksort of signed integers, which have 32 bits, or 64 if they are wide. */

typedef int64_t wide_ints __attribute__((vector_size(4 * LANES)));

INLINE ints are_less(bool are_wide, ints a, ints b) {
    return are_wide ? (ints)((wide_ints)a < (wide_ints)b) : a < b;
}

INLINE ints splat_entry(bool are_wide, int64_t entry) {
    return are_wide ? (ints)((wide_ints){0} + entry) : (ints){0} + (int32_t)entry;
}

/* The lesser of each pair, or the greater in the lanes of a mask. */
INLINE ints pick_by_lane(bool are_wide, ints a, ints b, ints takes_greater) {
#if defined(__x86_64__) && LANES == 16
    __m512i x = (__m512i)a, y = (__m512i)b, mask = (__m512i)takes_greater;
    return (ints)(are_wide ? _mm512_mask_max_epi64(_mm512_min_epi64(x, y),
                                                   _mm512_movepi64_mask(mask), x, y)
                           : _mm512_mask_max_epi32(_mm512_min_epi32(x, y),
                                                   _mm512_movepi32_mask(mask), x, y));
#else
    return a ^ ((a ^ b) & (are_less(are_wide, b, a) ^ takes_greater));
#endif
}

INLINE void order_pair(bool are_wide, ints *first, ints *second) {
    ints a = *first, b = *second;
#if defined(__x86_64__) && LANES == 16
    *first = (ints)(are_wide ? _mm512_min_epi64((__m512i)a, (__m512i)b)
                             : _mm512_min_epi32((__m512i)a, (__m512i)b));
#elif defined(__x86_64__) && LANES == 8
    *first = are_wide ? pick_by_lane(true, a, b, (ints){0})
                      : (ints)_mm256_min_epi32((__m256i)a, (__m256i)b);
#else
    *first = pick_by_lane(are_wide, a, b, (ints){0});
#endif
    *second = a ^ b ^ *first;
}

/* Orders the vectors whose numbers differ in the bits of `difference`. */
INLINE void order_vectors(bool are_wide, int count, ints *vectors, int difference) {
    UNROLL for (int i = 0; i < count; i++) {
        if (i < (i ^ difference)) {
            order_pair(are_wide, &vectors[i], &vectors[i ^ difference]);
        }
    }
}

/* Orders the entries whose lanes differ in `bit`. With `mirrors`, they differ in every lower bit
 * too, and in every bit of their vectors' numbers. */
INLINE void order_lanes(bool are_wide, int count, ints *vectors, int bit, bool mirrors) {
    ints partners = lane_numbers() ^ (mirrors ? 2 * bit - 1 : bit) << are_wide;
    ints takes_greater = (lane_numbers() & bit << are_wide) != 0;
    UNROLL for (int i = 0; i < (count + 1) / 2; i++) {
        ints a = vectors[i], b = vectors[count - 1 - i];
        ints moved_a = (ints)spread((floats)a, partners),
             moved_b = (ints)spread((floats)b, partners);
        vectors[i] = pick_by_lane(are_wide, a, mirrors ? moved_b : moved_a, takes_greater);
        vectors[count - 1 - i] =
            pick_by_lane(are_wide, b, mirrors ? moved_a : moved_b, takes_greater);
    }
}

/* The steps that follow a mirrored one, among runs of `run` vectors. */
INLINE void finish_merging(bool are_wide, int count, ints *vectors, int run) {
    order_vectors(are_wide, run > 8 ? count : 0, vectors, 8);
    order_vectors(are_wide, run > 4 ? count : 0, vectors, 4);
    order_vectors(are_wide, run > 2 ? count : 0, vectors, 2);
    order_vectors(are_wide, run > 1 ? count : 0, vectors, 1);
}

INLINE void merge_vectors(bool are_wide, int count, ints *vectors, int run) {
    if (run < count) {
        order_vectors(are_wide, count, vectors, 2 * run - 1);
        finish_merging(are_wide, count, vectors, run);
    }
}

#if LANES == 16
#define ZIP_NARROW ZIP_16
#define ZIP_WIDE ZIP_8
#elif LANES == 8
#define ZIP_NARROW ZIP_8
#define ZIP_WIDE ZIP_4
#else
#define ZIP_NARROW ZIP_4
#define ZIP_WIDE ZIP_2
#endif
#define ZIP_HALVES(are_wide, a, b, half)                                                           \
    (are_wide ? (ints)SHUFFLE(wide_ints, (wide_ints)a, (wide_ints)b,                               \
                              ZIP_WIDE(half * LANES / 4, LANES / 2))                               \
              : SHUFFLE(ints, a, b, ZIP_NARROW(half * LANES / 2, LANES)))

INLINE void zip_vectors(bool are_wide, int count, ints *vectors) {
    ints zipped[16];
    UNROLL for (int i = 0; i < count / 2; i++) {
        zipped[2 * i] = ZIP_HALVES(are_wide, vectors[i], vectors[i + count / 2], 0);
        zipped[2 * i + 1] = ZIP_HALVES(are_wide, vectors[i], vectors[i + count / 2], 1);
    }
    UNROLL for (int i = 0; i < count; i++) {
        vectors[i] = zipped[i];
    }
}

/* A bitonic sort. The order runs down each lane first, so that most steps need no shuffle, and the
 * vectors are transposed at the end. Only padding follows the first `length` entries. */
INLINE void sort_vectors(bool are_wide, int count, ints *vectors, int64_t length) {
    merge_vectors(are_wide, count, vectors, 1);
    merge_vectors(are_wide, count, vectors, 2);
    merge_vectors(are_wide, count, vectors, 4);
    merge_vectors(are_wide, count, vectors, 8);
    for (int run = 1; run * count < length; run *= 2) {
        order_lanes(are_wide, count, vectors, run, true);
        for (int bit = run / 2; bit > 0; bit /= 2) {
            order_lanes(are_wide, count, vectors, bit, false);
        }
        finish_merging(are_wide, count, vectors, count);
    }
    for (int run = 1; run < count; run *= 2) {
        zip_vectors(are_wide, count, vectors);
    }
}

/* Of the 32-bit words that are `left`, which may be none or more than a vector has. */
INLINE ints load_entries(const int32_t *address, int64_t left, ints padding) {
    ints are_there = lane_numbers() < (int32_t)left;
#if defined(__x86_64__) && LANES == 16
    return (ints)_mm512_mask_loadu_epi32((__m512i)padding, lane_bits(are_there), address);
#else
    return left <= 0
               ? padding
               : (ints)choose(are_there, load_some((const float *)address, left), (floats)padding);
#endif
}

INLINE void store_entries(int32_t *address, ints values, int64_t left) {
#if defined(__x86_64__) && LANES == 16
    _mm512_mask_storeu_epi32(address, lane_bits(lane_numbers() < (int32_t)left), (__m512i)values);
#else
    if (left > 0) {
        store_some((float *)address, (floats)values, left);
    }
#endif
}

/* Each row fills more than half of `count` vectors. */
INLINE void sort_rows_in(bool are_wide, int count, int32_t *to, const int32_t *from, int64_t rows,
                         int64_t length) {
    ints vectors[16];
    ints padding = splat_entry(are_wide, are_wide ? INT64_MAX : INT32_MAX);
    for (int64_t size = length << are_wide; rows > 0; rows--, to += size, from += size) {
        UNROLL for (int i = 0; i < count; i++) {
            int64_t left = i < count / 2 ? LANES : size - i * LANES;
            vectors[i] = load_entries(from + i * LANES, left, padding);
        }
        sort_vectors(are_wide, count, vectors, length);
        UNROLL for (int i = 0; i < count; i++) {
            store_entries(to + i * LANES, vectors[i], i < count / 2 ? LANES : size - i * LANES);
        }
    }
}

INLINE void sort_rows_of(bool are_wide, void *to, const void *from, int64_t rows, int64_t length) {
    int64_t vectors = mpsx_divide_up(length << are_wide, LANES);
    vectors > 8   ? sort_rows_in(are_wide, 16, to, from, rows, length)
    : vectors > 4 ? sort_rows_in(are_wide, 8, to, from, rows, length)
    : vectors > 2 ? sort_rows_in(are_wide, 4, to, from, rows, length)
    : vectors > 1 ? sort_rows_in(are_wide, 2, to, from, rows, length)
                  : sort_rows_in(are_wide, 1, to, from, rows, length);
}

static void sort_short_rows(void *to, const void *from, bool are_wide, int64_t rows,
                            int64_t length) {
    if (are_wide) {
        sort_rows_of(true, to, from, rows, length);
    } else {
        sort_rows_of(false, to, from, rows, length);
    }
}

#if LANES < 16
/* For each set of lanes, a nibble for each lane: those of the set in order, and then the others. */
#define PLACE_OF(set, lane)                                                                        \
    ((set) >> lane & 1 ? __builtin_popcount((set) % (1 << lane))                                   \
                       : lane + __builtin_popcount((set) >> lane))
#define NIBBLE_OF(set, lane) lane##u << 4 * PLACE_OF(set, lane)
#define LANE_ORDER(set)                                                                            \
    (NIBBLE_OF(set, 1) | NIBBLE_OF(set, 2) | NIBBLE_OF(set, 3) | NIBBLE_OF(set, 4) |               \
     NIBBLE_OF(set, 5) | NIBBLE_OF(set, 6) | NIBBLE_OF(set, 7))
#define LANE_ORDERS_4(set)                                                                         \
    LANE_ORDER(set), LANE_ORDER(set + 1), LANE_ORDER(set + 2), LANE_ORDER(set + 3)
#define LANE_ORDERS_16(set)                                                                        \
    LANE_ORDERS_4(set), LANE_ORDERS_4(set + 4), LANE_ORDERS_4(set + 8), LANE_ORDERS_4(set + 12)
#define LANE_ORDERS_64(set)                                                                        \
    LANE_ORDERS_16(set), LANE_ORDERS_16(set + 16), LANE_ORDERS_16(set + 32),                       \
        LANE_ORDERS_16(set + 48)
static const uint32_t lane_orders[] = {LANE_ORDERS_64(0), LANE_ORDERS_64(64), LANE_ORDERS_64(128),
                                       LANE_ORDERS_64(192)};
#endif

/* Stores the entries that are less than the pivot from `low` on, and the others just before `high`.
 * It may overwrite a vector's worth at each. Returns how many words the first took. */
INLINE int split_vector(bool are_wide, int32_t *low, int32_t *high, ints values, ints pivots) {
#if defined(__x86_64__) && LANES == 16
    /* Compressing straight to memory is very slow on some processors. */
    __m512i x = (__m512i)values;
    uint32_t set = are_wide ? _mm512_cmplt_epi64_mask(x, (__m512i)pivots)
                            : _mm512_cmplt_epi32_mask(x, (__m512i)pivots);
    int taken = __builtin_popcount(set) << are_wide;
    __m512i lows =
        are_wide ? _mm512_mask_compress_epi64(x, set, x) : _mm512_mask_compress_epi32(x, set, x);
    __m512i highs =
        are_wide ? _mm512_mask_compress_epi64(x, ~set, x) : _mm512_mask_compress_epi32(x, ~set, x);
    store(low, (floats)lows);
    _mm512_mask_storeu_epi32(high - LANES + taken, 0xffff >> taken, highs);
    return taken;
#else
    uint32_t set = lane_bits(are_less(are_wide, values, pivots));
    ints order = (ints)(lane_orders[set] >> 4 * (words)lane_numbers()) & (LANES - 1);
    floats split = spread((floats)values, order);
    store(low, split);
    store(high - LANES, split);
    return __builtin_popcount(set);
#endif
}

INLINE int64_t partition_of(bool are_wide, int32_t *to, const int32_t *from, int64_t count,
                            int64_t pivot) {
    int64_t size = count << are_wide, at = 0;
    int32_t *low = to, *high = to + size;
    ints pivots = splat_entry(are_wide, pivot);
    /* What does not fill a vector goes first, while there is room to overwrite. */
    for (; at < size % LANES; at += 1 << are_wide) {
        int64_t entry = mpsx_cpu_entry_at(are_wide, from + at, 0);
        mpsx_cpu_set_entry(are_wide, low, 0, entry);
        mpsx_cpu_set_entry(are_wide, high, -1, entry);
        low += (entry < pivot) << are_wide;
        high -= (entry >= pivot) << are_wide;
    }
    for (; at < size; at += LANES) {
        int taken = split_vector(are_wide, low, high, (ints)load(from + at), pivots);
        low += taken;
        high -= LANES - taken;
    }
    return (low - to) >> are_wide;
}

static int64_t partition(void *to, const void *from, bool are_wide, int64_t count, int64_t pivot) {
    return are_wide ? partition_of(true, to, from, count, pivot)
                    : partition_of(false, to, from, count, pivot);
}

#define RETURN_EXTREMES(Entry, least, greatest)                                                    \
    Entry lowest = greatest, highest = least;                                                      \
    for (const Entry *at = entries, *end = at + count; at < end; at++) {                           \
        lowest = *at < lowest ? *at : lowest;                                                      \
        highest = *at > highest ? *at : highest;                                                   \
    }                                                                                              \
    return (mpsx_cpu_extremes){lowest, highest};

static mpsx_cpu_extremes find_extremes(const void *entries, bool are_wide, int64_t count) {
    if (are_wide) {
        RETURN_EXTREMES(int64_t, INT64_MIN, INT64_MAX)
    }
    RETURN_EXTREMES(int32_t, INT32_MIN, INT32_MAX)
}
