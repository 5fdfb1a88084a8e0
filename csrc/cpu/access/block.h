/* A block: a box of a view's elements that is small enough to stay in cache. Its values are copied
 * to and from contiguous memory in C order, where floats are float32. */
#pragma once

#include "cpu/access/accumulator.h"

/* The axes of length 1 are left out, but there is at least one. */
typedef struct {
    char *address;
    mpsx_dtype dtype;
    int32_t rank;
    int64_t count, lengths[MPSX_MAX_RANK], strides[MPSX_MAX_RANK];
} mpsx_cpu_block_view;

/* `extents` and `strides` have an entry for each of `rank` axes. It merges those that it can. */
void mpsx_cpu_find_block(mpsx_cpu_block_view *block, char *address, mpsx_dtype dtype, int32_t rank,
                         const int64_t *extents, const int64_t *strides);

/* Whether the block lies just as its values would. */
static inline bool mpsx_cpu_is_plain(const mpsx_cpu_block_view *block) {
    return block->rank == 1 && block->strides[0] == 1 &&
           mpsx_cpu_working_dtype(block->dtype) == block->dtype;
}

/* `spare` has room for the values, and is overwritten. */
void mpsx_cpu_read_block(void *values, const mpsx_cpu_block_view *block, void *spare);
void mpsx_cpu_write_block(const mpsx_cpu_block_view *block, const void *values, void *spare);
