/* A quicksort over vectors, or a radix sort where the keys have few enough digits. */
#include "cpu/ops/ordered/entries.h"

#include <string.h>

#include "core/base/system.h"

#define MOST_DIGIT_BITS 11
#define MOST_PASSES 3
/* Beyond this, a pass of the radix sort takes about twice as long. */
#define MOST_CACHED_BYTES (512 << 10)
/* A split is uneven if one side gets less than this share. */
#define UNEVEN 16

#define SPECIALIZED static inline __attribute__((always_inline))

static int64_t median(int64_t a, int64_t b, int64_t c) {
    return mpsx_max(mpsx_min(a, b), mpsx_min(mpsx_max(a, b), c));
}

static int64_t guess_median(bool are_wide, const void *entries, int64_t count) {
    int64_t step = (count / 9 - 1) | 1, medians[3];
    for (int64_t i = 0, at = step / 2; i < 3; i++, at += 3 * step) {
        medians[i] = median(mpsx_cpu_entry_at(are_wide, entries, at),
                            mpsx_cpu_entry_at(are_wide, entries, at + step),
                            mpsx_cpu_entry_at(are_wide, entries, at + 2 * step));
    }
    return median(medians[0], medians[1], medians[2]);
}

/* After an uneven split of the entries, the next halves their range. So no order of the entries
 * takes more splits than about twice their bits. */
static void quicksort(mpsx_cpu_entry_kind kind, char *to, char *entries, char *spare, int64_t count,
                      mpsx_cpu_extremes range, bool halves_range) {
    bool are_wide = kind != MPSX_CPU_NARROW_KEYS;
    int64_t size = mpsx_cpu_entry_size(kind);
    if (range.lowest == range.highest) {
        memmove(to, entries, (size_t)(count * size));
        return;
    }
    if (count <= mpsx_cpu_short_length(kind)) {
        mpsx_cpu_isa.sort_short_rows(to, entries, are_wide, 1, count);
        return;
    }
    int64_t pivot = halves_range ? range.lowest / 2 + range.highest / 2
                                 : guess_median(are_wide, entries, count);
    pivot = mpsx_max(pivot, range.lowest + 1);
    int64_t less = mpsx_cpu_isa.partition(spare, entries, are_wide, count, pivot);
    halves_range = !halves_range && mpsx_min(less, count - less) < count / UNEVEN;
    quicksort(kind, to + less * size, spare + less * size, entries + less * size, count - less,
              (mpsx_cpu_extremes){pivot, range.highest}, halves_range);
    quicksort(kind, to, spare, entries, less, (mpsx_cpu_extremes){range.lowest, pivot - 1},
              halves_range);
}

/* Digits are those of a key's distance from the lowest. */
typedef struct {
    int64_t lowest;
    int32_t passes, bits;
} digits;

SPECIALIZED int64_t key_of(mpsx_cpu_entry_kind kind, int64_t entry) {
    return kind == MPSX_CPU_KEYS_AND_COLUMNS ? entry >> 32 : entry;
}

/* From the least significant digit up. Returns where the result is. */
SPECIALIZED void *deal_by_digits(mpsx_cpu_entry_kind kind, int passes, digits plan, void *entries,
                                 void *spare, int64_t count) {
    bool are_wide = kind != MPSX_CPU_NARROW_KEYS;
    uint32_t places[MOST_PASSES][1 << MOST_DIGIT_BITS], last = (1u << plan.bits) - 1;
    for (int pass = 0; pass < passes; pass++) {
        memset(places[pass], 0, sizeof(uint32_t) << plan.bits);
    }
    for (int64_t at = 0; at < count; at++) {
        int64_t distance = key_of(kind, mpsx_cpu_entry_at(are_wide, entries, at)) - plan.lowest;
        for (int pass = 0; pass < passes; pass++, distance >>= plan.bits) {
            places[pass][distance & last]++;
        }
    }
    for (int pass = 0; pass < passes; pass++) {
        uint32_t *own = places[pass];
        for (uint32_t digit = 0, total = 0; digit <= last; digit++) {
            uint32_t some = own[digit];
            own[digit] = total;
            total += some;
        }
        for (int64_t at = 0; at < count; at++) {
            int64_t entry = mpsx_cpu_entry_at(are_wide, entries, at);
            int64_t digit = (key_of(kind, entry) - plan.lowest) >> pass * plan.bits & last;
            mpsx_cpu_set_entry(are_wide, spare, own[digit]++, entry);
        }
        void *dealt = spare;
        spare = entries;
        entries = dealt;
    }
    return entries;
}

SPECIALIZED void *radix_sort(mpsx_cpu_entry_kind kind, digits plan, void *entries, void *spare,
                             int64_t count) {
    return plan.passes == 1   ? deal_by_digits(kind, 1, plan, entries, spare, count)
           : plan.passes == 2 ? deal_by_digits(kind, 2, plan, entries, spare, count)
                              : deal_by_digits(kind, 3, plan, entries, spare, count);
}

static int32_t count_bits(uint64_t number) {
    return 64 - __builtin_clzll(number | 1);
}

/* Whether a radix sort is the faster. A pass costs about as much for each entry as a split does for
 * a vector of narrow entries, or half a vector of wide ones. A quicksort of keys alone stops
 * splitting where they are all equal. */
static bool plan_digits(digits *plan, mpsx_cpu_entry_kind kind, mpsx_cpu_extremes range,
                        int64_t count) {
    int64_t size = mpsx_cpu_entry_size(kind);
    plan->lowest = key_of(kind, range.lowest);
    int32_t bits = count_bits((uint64_t)key_of(kind, range.highest) - (uint64_t)plan->lowest);
    int32_t splits = count_bits((uint64_t)count) - 3;
    plan->passes = (int32_t)mpsx_divide_up(bits, mpsx_min(MOST_DIGIT_BITS, splits + 1));
    plan->bits = (int32_t)mpsx_divide_up(bits, plan->passes);
    splits = kind == MPSX_CPU_KEYS_AND_COLUMNS ? splits : (int32_t)mpsx_min(splits, bits + 2);
    int64_t pass_cost = mpsx_cpu_isa.lanes / (size == 4 ? 1 : 4);
    pass_cost *= count * size > MOST_CACHED_BYTES ? 2 : 1;
    return plan->passes <= MOST_PASSES && plan->passes * pass_cost <= splits;
}

static bool are_in_order(bool are_wide, const void *entries, int64_t count) {
    int64_t at = 1;
    while (at < count && mpsx_cpu_entry_at(are_wide, entries, at - 1) <=
                             mpsx_cpu_entry_at(are_wide, entries, at)) {
        at++;
    }
    return at >= count;
}

void mpsx_cpu_sort_entries(mpsx_cpu_entry_kind kind, void *to, void *entries, void *spare,
                           int64_t count) {
    bool are_wide = kind != MPSX_CPU_NARROW_KEYS;
    if (count <= mpsx_cpu_short_length(kind)) {
        mpsx_cpu_isa.sort_short_rows(to, entries, are_wide, 1, count);
        return;
    }
    if (!are_in_order(are_wide, entries, count)) {
        mpsx_cpu_extremes range = mpsx_cpu_isa.find_extremes(entries, are_wide, count);
        digits plan;
        if (!plan_digits(&plan, kind, range, count)) {
            quicksort(kind, to, entries, spare, count, range, false);
            return;
        }
        entries = !are_wide ? radix_sort(MPSX_CPU_NARROW_KEYS, plan, entries, spare, count)
                  : kind == MPSX_CPU_WIDE_KEYS
                      ? radix_sort(MPSX_CPU_WIDE_KEYS, plan, entries, spare, count)
                      : radix_sort(MPSX_CPU_KEYS_AND_COLUMNS, plan, entries, spare, count);
    }
    memmove(to, entries, (size_t)(count * mpsx_cpu_entry_size(kind)));
}
