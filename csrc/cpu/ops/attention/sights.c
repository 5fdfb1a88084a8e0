/* Which keys each row of a tile sees. */
#include <math.h>

#include "cpu/ops/attention/tile.h"

mpsx_cpu_range mpsx_cpu_keys_seen(const mpsx_cpu_sight *sights, int64_t rows) {
    int64_t start = INT64_MAX, end = 0;
    for (int64_t row = 0; row < rows; row++) {
        if (sights[row].start < sights[row].end) {
            start = mpsx_min(start, sights[row].start);
            end = mpsx_max(end, sights[row].end);
        }
    }
    return end == 0 ? (mpsx_cpu_range){0, 0} : (mpsx_cpu_range){start, end - start};
}

static mpsx_cpu_sight trimmed(const mpsx_cpu_tile *tile, mpsx_cpu_sight sight) {
    mpsx_dtype dtype = tile->mask_dtype;
    sight.start += mpsx_cpu_isa.count_leading(mpsx_cpu_mask_at(tile, &sight, sight.start), dtype,
                                              -INFINITY, sight.end - sight.start);
    const char *first = mpsx_cpu_mask_at(tile, &sight, sight.start);
    sight.end -= mpsx_cpu_isa.count_trailing(first, dtype, -INFINITY, sight.end - sight.start);
    int64_t count = sight.end - sight.start;
    if (mpsx_cpu_isa.count_leading(first, dtype, 0, count) == count) {
        sight.mask = NULL;
    }
    return sight;
}

/* The rows of a mask are too many for the processor to follow. */
static void prefetch_mask(const mpsx_cpu_tile *tile, const mpsx_cpu_sight *sight, int64_t start) {
    const char *end = mpsx_cpu_mask_at(tile, sight, mpsx_min(start + BLOCK_KEYS, sight->end));
    for (const char *at = mpsx_cpu_mask_at(tile, sight, start); at < end; at += 64) {
        __builtin_prefetch(at, 0, 2);
    }
}

void mpsx_cpu_narrow_sights(const mpsx_cpu_tile *tile, mpsx_cpu_sight *narrowed,
                            mpsx_cpu_range keys) {
    mpsx_cpu_sight previous = {0};
    for (int64_t row = 0; row < tile->rows; row++) {
        const mpsx_cpu_sight *whole = &tile->sights[row];
        mpsx_cpu_sight sight = {mpsx_max(whole->start, keys.start),
                                mpsx_min(whole->end, keys.start + keys.count), whole->mask};
        if (sight.start >= sight.end) {
            narrowed[row] = (mpsx_cpu_sight){0};
        } else if (!sight.mask) {
            narrowed[row] = sight;
        } else if (sight.mask == previous.mask && sight.start == previous.start &&
                   sight.end == previous.end) {
            narrowed[row] = narrowed[row - 1];
        } else {
            prefetch_mask(tile, whole, sight.end);
            narrowed[row] = trimmed(tile, sight);
        }
        previous = sight;
    }
}
