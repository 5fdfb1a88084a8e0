/* A sorting network, in which each lane sorts a list of its own. */

typedef int64_t wide_ints __attribute__((vector_size(4 * LANES)));

INLINE void order_pair(bool are_wide, ints *first, ints *second) {
    ints a = *first, b = *second;
    ints change = (a ^ b) & (are_wide ? (ints)((wide_ints)a > (wide_ints)b) : a > b);
    *first = a ^ change;
    *second = b ^ change;
}

/* Batcher's merge exchange, which suits any count. */
INLINE void exchange_and_merge(bool are_wide, ints *vectors, int64_t count) {
    int64_t half = INT64_C(1) << (63 - __builtin_clzll((uint64_t)(count - 1) | 1));
    for (int64_t bit = half; bit > 0; bit /= 2) {
        int64_t side = 0, distance = bit;
        for (int64_t reach = half; reach >= bit; reach /= 2) {
            /* Over the positions that have `side` in that bit. */
            for (int64_t at = side; at + distance < count; at = (((at | bit) + 1) & ~bit) | side) {
                order_pair(are_wide, &vectors[at], &vectors[at + distance]);
            }
            side = bit;
            distance = reach - bit;
        }
    }
}

static void sort_lanes(void *vectors, int64_t count, bool are_wide) {
    if (are_wide) {
        exchange_and_merge(true, vectors, count);
    } else {
        exchange_and_merge(false, vectors, count);
    }
}
