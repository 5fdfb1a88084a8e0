/* Turns elements into keys and back: see mpsx_cpu_order. The compiler vectorizes these loops. */

/* Calls an inline function with an element's size, and whether it is a float, as constants. */
#define WITH_ELEMENT(order, function, ...)                                                         \
    ((order).size == 1   ? function(1, false, __VA_ARGS__)                                         \
     : (order).size == 8 ? function(8, false, __VA_ARGS__)                                         \
     : !(order).infinity                                                                           \
         ? (order).size == 2 ? function(2, false, __VA_ARGS__) : function(4, false, __VA_ARGS__)   \
     : (order).size == 2 ? function(2, true, __VA_ARGS__)                                          \
                         : function(4, true, __VA_ARGS__))

INLINE int32_t narrow_bits(int size, const void *elements, int64_t at) {
    return size == 4   ? ((const int32_t *)elements)[at]
           : size == 2 ? ((const int16_t *)elements)[at]
                       : ((const int8_t *)elements)[at];
}

INLINE int32_t magnitude_bits(int size) {
    return size == 4 ? INT32_MAX : INT16_MAX;
}

INLINE int32_t narrow_key(int size, bool is_float, mpsx_cpu_order order, int32_t bits) {
    int32_t magnitude = bits & magnitude_bits(size);
    int32_t number = bits < 0 ? -magnitude : magnitude;
    number = magnitude > order.infinity ? order.infinity + 1 : number;
    return (is_float ? number : bits) ^ (int32_t)order.flips;
}

INLINE bool make_keys_of(int size, bool is_float, mpsx_cpu_order order, void *restrict keys,
                         const void *elements, int64_t count) {
    int32_t is_lossy = 0;
    for (int64_t at = 0; at < count; at++) {
        if (size == 8) {
            ((int64_t *)keys)[at] = ((const int64_t *)elements)[at] ^ order.flips;
            continue;
        }
        int32_t bits = narrow_bits(size, elements, at);
        ((int32_t *)keys)[at] = narrow_key(size, is_float, order, bits);
        is_lossy |= bits == ~magnitude_bits(size);
        is_lossy |= (bits & magnitude_bits(size)) > order.infinity;
    }
    return !is_float || !is_lossy;
}

static bool make_keys(void *keys, const void *elements, const mpsx_cpu_order *order,
                      int64_t count) {
    return WITH_ELEMENT(*order, make_keys_of, *order, keys, elements, count);
}

INLINE void make_elements_of(int size, bool is_float, mpsx_cpu_order order, void *restrict elements,
                             const void *keys, int64_t count) {
    for (int64_t at = 0; at < count; at++) {
        if (size == 8) {
            ((int64_t *)elements)[at] = ((const int64_t *)keys)[at] ^ order.flips;
            continue;
        }
        int32_t bits = ((const int32_t *)keys)[at] ^ (int32_t)order.flips;
        bits = is_float && bits < 0 ? -bits | ~magnitude_bits(size) : bits;
        if (size == 4) {
            ((int32_t *)elements)[at] = bits;
        } else if (size == 2) {
            ((int16_t *)elements)[at] = (int16_t)bits;
        } else {
            ((int8_t *)elements)[at] = (int8_t)bits;
        }
    }
}

static void make_elements(void *elements, const void *keys, const mpsx_cpu_order *order,
                          int64_t count) {
    WITH_ELEMENT(*order, make_elements_of, *order, elements, keys, count);
}

static void attach_columns(int64_t *restrict entries, const int32_t *keys, int64_t count,
                           int64_t column, int64_t length) {
    for (; count > 0; column = 0) {
        int64_t some = mpsx_min(count, length - column);
        for (int64_t at = 0; at < some; at++) {
            entries[at] = (int64_t)((uint64_t)keys[at] << 32) | (column + at);
        }
        entries += some;
        keys += some;
        count -= some;
    }
}

/* All the searches take each step together, so that their loads overlap. */
INLINE void search_keys_of(int size, bool is_float, mpsx_cpu_order order, int64_t *restrict places,
                           const void *elements, int64_t stride, int64_t length, const void *keys,
                           int64_t count, bool counts_equal) {
    memset(places, 0, (size_t)count * sizeof *places);
    for (int64_t half; (half = (length + 1) / 2) > 0; length -= half) {
        for (int64_t at = 0; at < count; at++) {
            int64_t probe = (places[at] + half - 1) * stride;
            int64_t key = mpsx_cpu_entry_at(size == 8, keys, at);
            int64_t met =
                size == 8 ? ((const int64_t *)elements)[probe] ^ order.flips
                          : narrow_key(size, is_float, order, narrow_bits(size, elements, probe));
            places[at] += half & -(int64_t)(counts_equal ? met <= key : met < key);
        }
    }
}

static void search_keys(int64_t *places, const void *sorted, int64_t stride, int64_t length,
                        const mpsx_cpu_order *order, const void *keys, int64_t count,
                        bool counts_equal) {
    WITH_ELEMENT(*order, search_keys_of, *order, places, sorted, stride, length, keys, count,
                 counts_equal);
}
