/* A tile: some query rows that share their keys and values, and meet them one block at a time.
 *
 * The rows of a group are its queries, each with all the heads that share the group's keys. */
#pragma once

#include "cpu/access/line.h"
#include "cpu/ops/products/product.h"

#define TILE_ROWS 256
#define TILE_FLOATS (TILE_ROWS * 128)
#define BLOCK_KEYS 128
#define BLOCK_FLOATS (BLOCK_KEYS * 272)
/* Of the widest instruction set. */
#define MOST_PANEL_ROWS (MPSX_CPU_PANEL_VECTORS * 16)
/* From this many rows on, they are transposed into panels. */
#define FEWEST_ROWS_FOR_PANELS 12

/* What a row sees: the keys from `start` up to `end`, less any that `mask` hides. That is the
 * address of its element for key 0, or NULL where it changes none of these keys' scores. */
typedef struct {
    int64_t start, end;
    const char *mask;
} mpsx_cpu_sight;

/* The keys or the values of a group. With a table, they lie in the pages that it lists. (The op
 * calls those blocks, but here a block is the keys that a tile meets at once.) */
typedef struct {
    mpsx_cpu_matrix rows; /* with a table, of page 0 */
    mpsx_cpu_line table;
    int64_t page_keys, page_stride, page_count;
} mpsx_cpu_cache;

/* Cuts `keys` down to its first run that lies evenly spaced. Key s of those is row s of the result.
 */
mpsx_cpu_matrix mpsx_cpu_first_run(const mpsx_cpu_cache *cache, mpsx_cpu_range *keys);

/* What is left of `keys` after its part `run`. */
static inline mpsx_cpu_range mpsx_cpu_after(mpsx_cpu_range keys, mpsx_cpu_range run) {
    return mpsx_cpu_part_of(keys, run.start + run.count - keys.start, keys.count);
}

typedef struct {
    /* In panels of `panel_rows` rows, each transposed. Panels of 1 are plain rows. */
    _Alignas(64) float queries[TILE_FLOATS], results[TILE_FLOATS];
    /* The block as float32 rows, where it is not read in place. */
    float key_block[BLOCK_FLOATS], value_block[BLOCK_FLOATS];
    float scores[MOST_PANEL_ROWS * BLOCK_KEYS], biases[MOST_PANEL_ROWS * BLOCK_KEYS];
    float bias_rows[MOST_PANEL_ROWS][BLOCK_KEYS];
    float greatest[TILE_ROWS], totals[TILE_ROWS];
    mpsx_cpu_sight sights[TILE_ROWS], block_sights[TILE_ROWS];
    int64_t rows, panel_rows, key_size, value_size;
    mpsx_cpu_cache keys, values;
    mpsx_dtype mask_dtype;
    float softcap;
    mpsx_cpu_wanted_rows wanted;
} mpsx_cpu_tile;

_Static_assert(sizeof(mpsx_cpu_tile) <= MPSX_CPU_TASK_SCRATCH_SIZE, "it must fit a task's scratch");

/* An odd number of cache lines, so that a column of a block spreads over the whole cache. */
static inline int64_t mpsx_cpu_block_stride(int64_t size) {
    return mpsx_round_up(size, 16) | 16;
}

static inline const char *mpsx_cpu_mask_at(const mpsx_cpu_sight *sight, mpsx_dtype dtype,
                                           int64_t key) {
    return sight->mask + key * mpsx_item_size(dtype);
}

/* Has a row prefetched while panels are multiplied, if it is contiguous and not the last again. */
static inline void mpsx_cpu_want_row(mpsx_cpu_tile *tile, mpsx_cpu_line row, int64_t count) {
    mpsx_cpu_wanted_rows *wanted = &tile->wanted;
    const char *start = mpsx_cpu_line_address(&row);
    bool is_repeat = wanted->count > 0 && wanted->rows[wanted->count - 1].start == start;
    if (row.stride == 1 && !is_repeat && wanted->count < (int64_t)MPSX_COUNT_OF(wanted->rows)) {
        wanted->rows[wanted->count].start = start;
        wanted->rows[wanted->count++].end = start + count * mpsx_item_size(row.dtype);
    }
}

/* The same for the keys or values at `keys`. */
void mpsx_cpu_want_block(mpsx_cpu_tile *tile, const mpsx_cpu_cache *cache, mpsx_cpu_range keys,
                         int64_t size);

/* From the first key that any of the rows sees to the last. */
mpsx_cpu_range mpsx_cpu_keys_seen(const mpsx_cpu_sight *sights, int64_t rows);

/* Drops from either end of each sight what its mask hides. */
void mpsx_cpu_trim_sights(mpsx_cpu_sight *sights, int64_t rows, mpsx_dtype mask_dtype);

/* Adds to the results, greatest scores and totals. */
void mpsx_cpu_attend_to_keys(mpsx_cpu_tile *tile, mpsx_cpu_range keys);

/* The same for one block, by `block_sights`. The second needs both blocks loaded. The first reads
 * in place what it can, but takes the value block if `has_values`. */
void mpsx_cpu_attend_by_rows(mpsx_cpu_tile *tile, mpsx_cpu_range keys, bool has_values);
void mpsx_cpu_attend_by_panels(mpsx_cpu_tile *tile, mpsx_cpu_range keys);
