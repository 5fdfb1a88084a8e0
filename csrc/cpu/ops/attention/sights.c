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

static mpsx_cpu_sight trimmed(mpsx_cpu_sight sight, mpsx_dtype dtype) {
    sight.start += mpsx_cpu_isa.count_leading(mpsx_cpu_mask_at(&sight, dtype, sight.start), dtype,
                                              -INFINITY, sight.end - sight.start);
    const char *first = mpsx_cpu_mask_at(&sight, dtype, sight.start);
    sight.end -= mpsx_cpu_isa.count_trailing(first, dtype, -INFINITY, sight.end - sight.start);
    int64_t count = sight.end - sight.start;
    if (mpsx_cpu_isa.count_leading(first, dtype, 0, count) == count) {
        sight.mask = NULL;
    }
    return sight;
}

void mpsx_cpu_trim_sights(mpsx_cpu_sight *sights, int64_t rows, mpsx_dtype mask_dtype) {
    mpsx_cpu_sight previous = {0};
    for (int64_t row = 0; row < rows; row++) {
        mpsx_cpu_sight sight = sights[row];
        if (sight.mask) {
            bool is_repeat = sight.mask == previous.mask && sight.start == previous.start &&
                             sight.end == previous.end;
            sights[row] = is_repeat ? sights[row - 1] : trimmed(sight, mask_dtype);
        }
        previous = sight;
    }
}
