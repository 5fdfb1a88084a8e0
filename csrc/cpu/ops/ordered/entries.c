#include "cpu/ops/ordered/entries.h"

#include <string.h>

#include "core/base/system.h"

#define MOST_INSERTED 40
#define LONG_DIGIT_BITS 11
#define FEWEST_FOR_LONG_DIGITS 4096

#define SPECIALIZED static inline __attribute__((always_inline))

mpsx_cpu_long_keys mpsx_cpu_make_entries(uint64_t *entries, const uint64_t *keys, int64_t count,
                                         int32_t key_bits) {
    mpsx_cpu_long_keys whole = {.keys = keys};
    if (key_bits > 32) {
        uint64_t lowest = UINT64_MAX, highest = 0;
        for (int64_t index = 0; index < count; index++) {
            lowest = keys[index] < lowest ? keys[index] : lowest;
            highest = keys[index] > highest ? keys[index] : highest;
        }
        whole.lowest = lowest;
        whole.shift = 32 - __builtin_clzll((highest - lowest) | UINT32_MAX);
    }
    for (int64_t index = 0; index < count; index++) {
        entries[index] = (keys[index] - whole.lowest) >> whole.shift << 32 | (uint64_t)index;
    }
    return whole;
}

SPECIALIZED uint64_t entry_at(bool is_wide, const void *entries, int64_t index) {
    return is_wide ? ((const uint64_t *)entries)[index] : ((const uint32_t *)entries)[index];
}

SPECIALIZED void set_entry(bool is_wide, void *entries, int64_t index, uint64_t entry) {
    if (is_wide) {
        ((uint64_t *)entries)[index] = entry;
    } else {
        ((uint32_t *)entries)[index] = (uint32_t)entry;
    }
}

SPECIALIZED void *insert_each(bool is_wide, void *entries, int64_t count) {
    for (int64_t index = 1; index < count; index++) {
        uint64_t entry = entry_at(is_wide, entries, index);
        int64_t place = index;
        for (; place > 0 && entry_at(is_wide, entries, place - 1) > entry; place--) {
            set_entry(is_wide, entries, place, entry_at(is_wide, entries, place - 1));
        }
        set_entry(is_wide, entries, place, entry);
    }
    return entries;
}

SPECIALIZED uint32_t digit_of(bool is_wide, int bits, uint64_t entry, int pass) {
    return (uint32_t)(entry >> (32 * is_wide + bits * pass)) & ((1u << bits) - 1);
}

/* A radix sort, from the least significant digit up. */
SPECIALIZED void *deal_by_digits(bool is_wide, int bits, int passes, void *entries, void *spare,
                                 int64_t count) {
    uint32_t places[3 << LONG_DIGIT_BITS];
    memset(places, 0, (size_t)(passes << bits) * sizeof *places);
    for (int64_t index = 0; index < count; index++) {
        uint64_t entry = entry_at(is_wide, entries, index);
        for (int pass = 0; pass < passes; pass++) {
            places[(pass << bits) + digit_of(is_wide, bits, entry, pass)]++;
        }
    }
    for (int pass = 0; pass < passes; pass++) {
        uint32_t *own = places + (pass << bits);
        if (own[digit_of(is_wide, bits, entry_at(is_wide, entries, 0), pass)] == count) {
            continue;
        }
        for (uint32_t digit = 0, total = 0; digit < 1u << bits; digit++) {
            uint32_t some = own[digit];
            own[digit] = total;
            total += some;
        }
        for (int64_t index = 0; index < count; index++) {
            uint64_t entry = entry_at(is_wide, entries, index);
            set_entry(is_wide, spare, own[digit_of(is_wide, bits, entry, pass)]++, entry);
        }
        void *dealt = spare;
        spare = entries;
        entries = dealt;
    }
    return entries;
}

SPECIALIZED void *sort_entries(bool is_wide, void *entries, void *spare, int64_t count,
                               int32_t key_bits) {
    return count <= MOST_INSERTED ? insert_each(is_wide, entries, count)
           : key_bits <= 8        ? deal_by_digits(is_wide, 8, 1, entries, spare, count)
           : key_bits <= 16       ? deal_by_digits(is_wide, 8, 2, entries, spare, count)
           : count < FEWEST_FOR_LONG_DIGITS
               ? deal_by_digits(is_wide, 8, 4, entries, spare, count)
               : deal_by_digits(is_wide, LONG_DIGIT_BITS, 3, entries, spare, count);
}

uint32_t *mpsx_cpu_sort_narrow(uint32_t *entries, uint32_t *spare, int64_t count,
                               int32_t key_bits) {
    return sort_entries(false, entries, spare, count, key_bits);
}

uint64_t *mpsx_cpu_sort_wide(uint64_t *entries, uint64_t *spare, int64_t count, int32_t key_bits) {
    return sort_entries(true, entries, spare, count, key_bits);
}

void mpsx_cpu_settle_ties(uint64_t *entries, uint64_t *spare, int64_t count,
                          const mpsx_cpu_long_keys *whole) {
    uint64_t dropped = (UINT64_C(1) << whole->shift) - 1;
    for (int64_t first = 0, end; whole->shift > 0 && first < count; first = end) {
        for (end = first + 1; end < count && entries[end] >> 32 == entries[first] >> 32;) {
            end++;
        }
        if (end - first == 1) {
            continue;
        }
        for (int64_t index = first; index < end; index++) {
            uint32_t position = (uint32_t)entries[index];
            entries[index] = ((whole->keys[position] - whole->lowest) & dropped) << 32 | position;
        }
        memmove(entries + first,
                mpsx_cpu_sort_wide(entries + first, spare, end - first, whole->shift),
                (size_t)(end - first) * sizeof *entries);
    }
}
