/* One block for a tile of many rows. Each panel takes only the keys that its own rows see. */
#include "cpu/ops/attention/tile.h"

/* Enough for the next block's keys and values, and for each byte of a mask's element besides. */
#define USUAL_PACE 8
#define MASK_PACE 3

/* Whether the rows' masks are the rows of a matrix of floats, with this many bytes between them. */
static bool are_one_matrix(const mpsx_cpu_tile *tile, const mpsx_cpu_sight *sights, int64_t rows,
                           intptr_t *pitch) {
    bool are_even = rows == tile->panel_rows && mpsx_is_float(tile->mask_dtype);
    *pitch = are_even ? (intptr_t)sights[1].mask - (intptr_t)sights[0].mask : 0;
    for (int64_t row = 0; row < rows && are_even; row++) {
        are_even = sights[row].mask &&
                   (intptr_t)sights[row].mask - (intptr_t)sights[0].mask == row * *pitch;
    }
    return are_even;
}

static void load_biases(mpsx_cpu_tile *tile, mpsx_cpu_panel *panel, const mpsx_cpu_sight *sights,
                        mpsx_cpu_range keys) {
    panel->shares_biases = true;
    for (int64_t row = 1; row < panel->rows; row++) {
        panel->shares_biases &= sights[row].mask == sights[0].mask;
    }
    if (panel->shares_biases && !sights[0].mask) {
        return;
    }
    int64_t rows = panel->shares_biases ? 1 : tile->panel_rows;
    intptr_t pitch;
    if (rows > 1 && are_one_matrix(tile, sights, panel->rows, &pitch)) {
        panel->biases = tile->biases;
        mpsx_cpu_isa.load_columns(
            tile->biases, rows, mpsx_cpu_mask_at(sights, tile->mask_dtype, keys.start),
            pitch / mpsx_item_size(tile->mask_dtype), tile->mask_dtype, keys.count, rows);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        if (row < panel->rows && sights[row].mask) {
            mpsx_cpu_isa.load_mask(tile->bias_rows[row],
                                   mpsx_cpu_mask_at(&sights[row], tile->mask_dtype, keys.start),
                                   tile->mask_dtype, keys.count);
        } else {
            memset(tile->bias_rows[row], 0, (size_t)keys.count * sizeof(float));
        }
    }
    panel->biases = panel->shares_biases ? tile->bias_rows[0] : tile->biases;
    if (!panel->shares_biases) {
        mpsx_cpu_isa.load_columns(tile->biases, rows, tile->bias_rows, BLOCK_KEYS, MPSX_FLOAT32,
                                  keys.count, rows);
    }
}

/* For the panel after `rows`, which after the last is the first of the next block. */
static void want_masks(mpsx_cpu_tile *tile, mpsx_cpu_range rows, int64_t first_key) {
    int64_t top = (rows.start + rows.count) % tile->rows, before = tile->wanted.count;
    first_key += top == 0 ? BLOCK_KEYS : 0;
    for (int64_t row = top; row < mpsx_min(top + tile->panel_rows, tile->rows); row++) {
        const mpsx_cpu_sight *sight = &tile->sights[row];
        int64_t start = mpsx_max(sight->start, first_key);
        int64_t end = mpsx_min(sight->end, first_key + BLOCK_KEYS);
        if (sight->mask && start < end) {
            mpsx_cpu_line mask = {(char *)sight->mask, start, 1, tile->mask_dtype, false};
            mpsx_cpu_want_row(tile, mask, end - start);
        }
    }
    int64_t mask_rows = tile->wanted.count - before;
    tile->wanted.pace =
        USUAL_PACE + (mask_rows > 1 ? MASK_PACE * mpsx_item_size(tile->mask_dtype) : 0);
}

static void attend_with_panel(mpsx_cpu_tile *tile, mpsx_cpu_range rows, int64_t first_key) {
    mpsx_cpu_sight *sights = &tile->block_sights[rows.start];
    mpsx_cpu_trim_sights(sights, rows.count, tile->mask_dtype);
    mpsx_cpu_range keys = mpsx_cpu_keys_seen(sights, rows.count);
    if (keys.count == 0) {
        return;
    }
    int64_t key_stride = mpsx_cpu_block_stride(tile->key_size);
    int64_t value_stride = mpsx_cpu_block_stride(tile->value_size);
    mpsx_cpu_panel panel = {
        .queries = tile->queries + rows.start * tile->key_size,
        .keys = tile->key_block + (keys.start - first_key) * key_stride,
        .values = tile->value_block + (keys.start - first_key) * value_stride,
        .key_stride = key_stride,
        .value_stride = value_stride,
        .rows = rows.count,
        .key_count = keys.count,
        .key_size = tile->key_size,
        .value_size = tile->value_size,
        .softcap = tile->softcap,
        .scores = tile->scores,
        .results = tile->results + rows.start * tile->value_size,
        .greatest = tile->greatest + rows.start,
        .totals = tile->totals + rows.start,
        .wanted = &tile->wanted,
    };
    int32_t starts[MOST_PANEL_ROWS] = {0}, ends[MOST_PANEL_ROWS] = {0};
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t count = sights[row].end - sights[row].start;
        if (count > 0) {
            starts[row] = (int32_t)(sights[row].start - keys.start);
            ends[row] = (int32_t)(sights[row].end - keys.start);
        }
        if (count < keys.count) {
            panel.starts = starts;
            panel.ends = ends;
        }
    }
    load_biases(tile, &panel, sights, keys);
    want_masks(tile, rows, first_key);
    mpsx_cpu_isa.attend_panel(&panel);
}

void mpsx_cpu_attend_by_panels(mpsx_cpu_tile *tile, mpsx_cpu_range keys) {
    mpsx_cpu_range rows = {0, tile->rows};
    for (int64_t done = 0; done < rows.count; done += tile->panel_rows) {
        attend_with_panel(tile, mpsx_cpu_part_of(rows, done, tile->panel_rows), keys.start);
    }
}
