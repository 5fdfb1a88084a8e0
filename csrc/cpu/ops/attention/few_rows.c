/* One block for a tile of few rows, as in decoding, where the time goes on reading memory. */
#include <math.h>

#include "cpu/ops/attention/tile.h"

#define BAND_KEYS 16

static mpsx_cpu_block loaded_rows(const float *block, int64_t size) {
    return (mpsx_cpu_block){
        .b = block, .b_stride = mpsx_cpu_block_stride(size), .b_dtype = MPSX_FLOAT32};
}

/* The first run of `range`, which it cuts to that, as contiguous rows: in `buffer` if they do not
 * lie so. */
static mpsx_cpu_block rows_of(const mpsx_cpu_cache *cache, mpsx_cpu_range *range, int64_t size,
                              float *buffer) {
    mpsx_cpu_matrix rows = mpsx_cpu_first_run(cache, range);
    if (rows.column_stride == 1) {
        mpsx_cpu_block block = {.b = mpsx_cpu_matrix_address(&rows, range->start, 0),
                                .b_stride = rows.row_stride,
                                .b_dtype = rows.dtype};
        block.prefetch_distance = mpsx_cpu_prefetch_distance(&block, size);
        return block;
    }
    mpsx_cpu_load_block(buffer, mpsx_cpu_block_stride(size), &rows, *range,
                        (mpsx_cpu_range){0, size});
    return loaded_rows(buffer, size);
}

static void find_scores(mpsx_cpu_tile *tile, mpsx_cpu_range keys) {
    for (mpsx_cpu_range run = keys; run.count > 0; run = mpsx_cpu_after(keys, run)) {
        mpsx_cpu_block block = rows_of(&tile->keys, &run, tile->key_size, tile->key_block);
        block.a = tile->queries;
        block.a_stride = block.depth = tile->key_size;
        block.sums = tile->scores + run.start - keys.start;
        block.sums_stride = BLOCK_KEYS;
        block.rows = tile->rows;
        block.columns = run.count;
        mpsx_cpu_isa.dot_columns(&block);
    }
}

/* Turns a row's scores into weights, and rescales what it has gathered so far to match. */
static void weigh(mpsx_cpu_tile *tile, int64_t row, mpsx_cpu_range keys) {
    const mpsx_cpu_sight *sight = &tile->block_sights[row];
    float *scores = tile->scores + row * BLOCK_KEYS;
    float *results = tile->results + row * tile->value_size;
    if (sight->mask) {
        mpsx_cpu_isa.load_mask(tile->biases, mpsx_cpu_mask_at(sight, tile->mask_dtype, keys.start),
                               tile->mask_dtype, keys.count);
    }
    if (sight->mask || tile->softcap != 0) {
        mpsx_cpu_isa.adjust_scores(scores, tile->softcap, sight->mask ? tile->biases : NULL,
                                   keys.count);
    }
    for (int64_t key = 0; key < mpsx_min(sight->start - keys.start, keys.count); key++) {
        scores[key] = -INFINITY;
    }
    for (int64_t key = mpsx_max(sight->end - keys.start, 0); key < keys.count; key++) {
        scores[key] = -INFINITY;
    }
    float greatest = mpsx_cpu_isa.greatest(scores, keys.count);
    if (greatest > tile->greatest[row]) {
        float factor = expf(tile->greatest[row] - greatest);
        mpsx_cpu_isa.scale_add(results, factor, results, 0, NULL, tile->value_size);
        tile->totals[row] *= factor;
        tile->greatest[row] = greatest;
    }
    tile->totals[row] += mpsx_cpu_isa.exponentiate(scores, scores, tile->greatest[row], keys.count);
}

/* The kernel waits for memory, so it takes short bands of keys and prefetches the next. */
static void add_values(mpsx_cpu_tile *tile, mpsx_cpu_block block, const float *weights,
                       int64_t count) {
    const char *values = block.b;
    int64_t row_size = block.b_stride * mpsx_item_size(block.b_dtype);
    block.prefetch_distance = BAND_KEYS * row_size;
    block.a_stride = BLOCK_KEYS;
    block.sums = tile->results;
    block.sums_stride = block.columns = tile->value_size;
    block.rows = tile->rows;
    block.accumulates = true;
    for (int64_t done = 0; done < count; done += BAND_KEYS) {
        block.a = weights + done;
        block.b = values + done * row_size;
        block.depth = mpsx_min(BAND_KEYS, count - done);
        mpsx_cpu_isa.combine_rows(&block);
    }
}

void mpsx_cpu_attend_by_rows(mpsx_cpu_tile *tile, mpsx_cpu_range keys, bool has_values) {
    find_scores(tile, keys);
    for (int64_t row = 0; row < tile->rows; row++) {
        weigh(tile, row, keys);
    }
    if (has_values) {
        add_values(tile, loaded_rows(tile->value_block, tile->value_size), tile->scores,
                   keys.count);
        return;
    }
    for (mpsx_cpu_range run = keys; run.count > 0; run = mpsx_cpu_after(keys, run)) {
        mpsx_cpu_block block = rows_of(&tile->values, &run, tile->value_size, tile->value_block);
        add_values(tile, block, tile->scores + run.start - keys.start, run.count);
    }
}
