/* A block: a box of a view's elements that is small enough to stay in cache. */
#pragma once

#include "cpu/access/accumulator.h"
#include "cpu/isa/choice.h"

/* Grows a block of `shape` to at most `capacity` elements, from axis `end` - 1 back to `first`.
 * Only extents of 1 change. Where it can, the count stays a multiple of `group`, a power of 2. */
void mpsx_cpu_grow_block(int32_t rank, const int64_t *shape, int64_t *extents, int32_t first,
                         int32_t end, int64_t capacity, int64_t group);

/* Whether a block lies in C order, with no gaps. */
bool mpsx_cpu_is_dense(int32_t rank, const int64_t *extents, const int64_t *strides);

/* A copy of a block, bit for bit, as planes. It can be run on any number of blocks that are alike.
 */
typedef struct {
    mpsx_cpu_plane plane;
    int32_t rank; /* of the axes beside the plane's */
    int64_t lengths[MPSX_MAX_RANK], strides[2][MPSX_MAX_RANK];
} mpsx_cpu_move;

/* `size` is an element's. Strides that are NULL are those of a dense block. */
void mpsx_cpu_plan_move(mpsx_cpu_move *move, int32_t size, int32_t rank, const int64_t *extents,
                        const int64_t *to_strides, const int64_t *from_strides);
void mpsx_cpu_run_move(const mpsx_cpu_move *move, void *to, const void *from);

typedef struct {
    char *address;
    mpsx_dtype dtype;
    int32_t rank;
    const int64_t *extents, *strides;
} mpsx_cpu_block_view;

/* The values are dense, in their working dtype. `spare` has room for them, and is overwritten. */
void mpsx_cpu_read_block(void *values, const mpsx_cpu_block_view *block, void *spare);
void mpsx_cpu_write_block(const mpsx_cpu_block_view *block, const void *values, void *spare);
