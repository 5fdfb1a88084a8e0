/* Finds keys and values through a table of pages. */
#include "cpu/ops/attention/tile.h"

static int64_t page_at(const mpsx_cpu_cache *cache, int64_t entry) {
    int64_t at = cache->table.first + entry * cache->table.stride;
    int64_t page = cache->table.dtype == MPSX_INT32 ? ((const int32_t *)cache->table.address)[at]
                                                    : ((const int64_t *)cache->table.address)[at];
    return page >= 0 && page < cache->page_count ? page : 0;
}

mpsx_cpu_matrix mpsx_cpu_first_run(const mpsx_cpu_cache *cache, mpsx_cpu_range *keys) {
    mpsx_cpu_matrix rows = cache->rows;
    if (!cache->table.address) {
        return rows;
    }
    int64_t entry = keys->start / cache->page_keys, page = page_at(cache, entry), pages = 1;
    int64_t end = keys->start + keys->count, even_stride = cache->page_keys * rows.row_stride;
    while (cache->page_stride == even_stride && (entry + pages) * cache->page_keys < end &&
           page_at(cache, entry + pages) == page + pages) {
        pages++;
    }
    keys->count = mpsx_min(end, (entry + pages) * cache->page_keys) - keys->start;
    rows.first += page * cache->page_stride - entry * even_stride;
    return rows;
}
