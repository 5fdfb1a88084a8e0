/* Takes a tile through the blocks of keys that its rows see.
 *
 * A block is multiplied whole, with weights of 0 for what is hidden. Such a weight would not hide a
 * value that is NaN or infinite, so those are left out, and then added to the rows that see them.
 */
#include <math.h>

#include "cpu/ops/attention/tile.h"

static bool may_hide_some(const mpsx_cpu_tile *tile, mpsx_cpu_range keys) {
    for (int64_t row = 0; row < tile->rows; row++) {
        const mpsx_cpu_sight *sight = &tile->block_sights[row];
        if (sight->mask || sight->end - sight->start < keys.count) {
            return true;
        }
    }
    return false;
}

static bool sees(const mpsx_cpu_tile *tile, int64_t row, int64_t key) {
    const mpsx_cpu_sight *sight = &tile->block_sights[row];
    if (key < sight->start || key >= sight->end) {
        return false;
    }
    return !sight->mask ||
           mpsx_cpu_isa.count_leading(mpsx_cpu_mask_at(sight, tile->mask_dtype, key),
                                      tile->mask_dtype, -INFINITY, 1) == 0;
}

/* Zeroes them in the value block, lists the keys that had any, and returns how many those are. */
static int64_t clear_non_finite(mpsx_cpu_tile *tile, mpsx_cpu_range keys, int64_t *cleared) {
    int64_t size = tile->value_size, stride = mpsx_cpu_block_stride(size), count = 0;
    if (mpsx_cpu_isa.are_finite(tile->value_block, stride, keys.count, size)) {
        return 0;
    }
    for (int64_t key = 0; key < keys.count; key++) {
        float *values = tile->value_block + key * stride;
        if (!mpsx_cpu_isa.are_finite(values, stride, 1, size)) {
            cleared[count++] = keys.start + key;
            for (int64_t column = 0; column < size; column++) {
                values[column] = isfinite(values[column]) ? values[column] : 0;
            }
        }
    }
    return count;
}

/* They need no weight, since no positive one changes them. */
static void add_non_finite(mpsx_cpu_tile *tile, int64_t key) {
    int64_t size = tile->value_size, width = tile->panel_rows;
    float buffer[MPSX_MAX_HEAD_SIZE];
    mpsx_cpu_matrix rows = mpsx_cpu_first_run(&tile->values, &(mpsx_cpu_range){key, 1});
    mpsx_cpu_line line = mpsx_cpu_matrix_row(&rows, key, 0);
    const float *values = mpsx_cpu_read_floats(&line, size, buffer);
    for (int64_t row = 0; row < tile->rows; row++) {
        if (sees(tile, row, key)) {
            float *results = tile->results + (row - row % width) * size + row % width;
            for (int64_t column = 0; column < size; column++) {
                results[column * width] += isfinite(values[column]) ? 0 : values[column];
            }
        }
    }
}

static void load_block(float *block, const mpsx_cpu_cache *cache, mpsx_cpu_range keys,
                       int64_t size) {
    int64_t stride = mpsx_cpu_block_stride(size);
    for (mpsx_cpu_range run = keys; run.count > 0; run = mpsx_cpu_after(keys, run)) {
        mpsx_cpu_matrix rows = mpsx_cpu_first_run(cache, &run);
        mpsx_cpu_load_block(block + (run.start - keys.start) * stride, stride, &rows, run,
                            (mpsx_cpu_range){0, size});
    }
}

static void attend_to_block(mpsx_cpu_tile *tile, mpsx_cpu_range keys) {
    bool has_panels = tile->panel_rows > 1, may_hide = may_hide_some(tile, keys);
    if (has_panels || may_hide) {
        load_block(tile->value_block, &tile->values, keys, tile->value_size);
    }
    int64_t cleared[BLOCK_KEYS];
    int64_t cleared_count = may_hide ? clear_non_finite(tile, keys, cleared) : 0;
    if (has_panels) {
        load_block(tile->key_block, &tile->keys, keys, tile->key_size);
        mpsx_cpu_attend_by_panels(tile, keys);
    } else {
        mpsx_cpu_attend_by_rows(tile, keys, may_hide);
    }
    for (int64_t index = 0; index < cleared_count; index++) {
        add_non_finite(tile, cleared[index]);
    }
}

/* The first key from `from` on that some row may see, or INT64_MAX. */
static int64_t next_key(const mpsx_cpu_tile *tile, int64_t from) {
    int64_t next = INT64_MAX;
    for (int64_t row = 0; row < tile->rows && next > from; row++) {
        int64_t key = mpsx_max(tile->sights[row].start, from);
        next = key < tile->sights[row].end ? mpsx_min(next, key) : next;
    }
    return next;
}

void mpsx_cpu_want_block(mpsx_cpu_tile *tile, const mpsx_cpu_cache *cache, mpsx_cpu_range keys,
                         int64_t size) {
    for (mpsx_cpu_range run = keys; run.count > 0; run = mpsx_cpu_after(keys, run)) {
        mpsx_cpu_matrix rows = mpsx_cpu_first_run(cache, &run);
        for (int64_t key = run.start + run.count - 1; key >= run.start; key--) {
            mpsx_cpu_want_row(tile, mpsx_cpu_matrix_row(&rows, key, 0), size);
        }
    }
}

static void limit_sights(mpsx_cpu_tile *tile, mpsx_cpu_range keys) {
    for (int64_t row = 0; row < tile->rows; row++) {
        mpsx_cpu_sight sight = tile->sights[row];
        sight.start = mpsx_max(sight.start, keys.start);
        sight.end = mpsx_min(sight.end, keys.start + keys.count);
        tile->block_sights[row] = sight.start < sight.end ? sight : (mpsx_cpu_sight){0};
    }
    /* Panels trim their own, each when its part of the mask is in cache. */
    if (tile->panel_rows == 1) {
        mpsx_cpu_trim_sights(tile->block_sights, tile->rows, tile->mask_dtype);
    }
}

void mpsx_cpu_attend_to_keys(mpsx_cpu_tile *tile, mpsx_cpu_range keys) {
    int64_t stride = mpsx_cpu_block_stride(mpsx_max(tile->key_size, tile->value_size));
    int64_t most = mpsx_min(BLOCK_FLOATS / stride, BLOCK_KEYS), end = keys.start + keys.count;
    for (int64_t key = next_key(tile, keys.start); key < end; key = next_key(tile, key + most)) {
        limit_sights(tile, (mpsx_cpu_range){key, mpsx_min(most, end - key)});
        mpsx_cpu_range seen = mpsx_cpu_keys_seen(tile->block_sights, tile->rows);
        if (seen.count == 0) {
            continue;
        }
        if (tile->panel_rows > 1) {
            mpsx_cpu_range next = {key + most, mpsx_min(most, end - key - most)};
            mpsx_cpu_want_block(tile, &tile->values, next, tile->value_size);
            mpsx_cpu_want_block(tile, &tile->keys, next, tile->key_size);
        }
        attend_to_block(tile, seen);
    }
}
