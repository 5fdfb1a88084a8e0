#include "cpu/access/block.h"

#include <stdlib.h>

/* A plane of fewer elements is not worth a call. */
#define SMALLEST_PLANE 16

enum { TO, FROM };

void mpsx_cpu_grow_block(int32_t rank, const int64_t *shape, int64_t *extents, int32_t first,
                         int32_t end, int64_t capacity, int64_t group) {
    int64_t count = mpsx_shape_size(rank, extents);
    for (int32_t axis = end - 1; axis >= first; axis--) {
        if (extents[axis] == 1 && count * shape[axis] <= capacity) {
            extents[axis] = shape[axis];
            count *= shape[axis];
        } else if (extents[axis] == 1) {
            int64_t step = group / mpsx_min(count & -count, group);
            int64_t extent = mpsx_max(capacity / count, 1);
            extents[axis] = extent >= step ? extent & -step : extent;
            return;
        }
    }
}

bool mpsx_cpu_is_dense(int32_t rank, const int64_t *extents, const int64_t *strides) {
    for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= extents[axis--]) {
        if (extents[axis] > 1 && strides[axis] != stride) {
            return false;
        }
    }
    return true;
}

/* Lists the axes, the last first, without those of length 1, and merged where they can be. */
static void list_axes(mpsx_cpu_move *move, int32_t rank, const int64_t *extents,
                      const int64_t *to_strides, const int64_t *from_strides) {
    int32_t last = -1;
    for (int64_t axis = rank - 1, dense = 1; axis >= 0; dense *= extents[axis--]) {
        int64_t to = to_strides ? to_strides[axis] : dense;
        int64_t from = from_strides ? from_strides[axis] : dense;
        if (last >= 0 && to == move->strides[TO][last] * move->lengths[last] &&
            from == move->strides[FROM][last] * move->lengths[last]) {
            move->lengths[last] *= extents[axis];
        } else if (extents[axis] > 1) {
            move->lengths[++last] = extents[axis];
            move->strides[TO][last] = to;
            move->strides[FROM][last] = from;
        }
    }
    move->rank = last + 1;
}

/* With no axes left, it gives one of length 1. */
static int64_t take_axis(mpsx_cpu_move *move, int32_t axis, int64_t *to, int64_t *from) {
    if (move->rank == 0) {
        *to = *from = 1;
        return 1;
    }
    int64_t length = move->lengths[axis];
    *to = move->strides[TO][axis];
    *from = move->strides[FROM][axis];
    for (move->rank--; axis < move->rank; axis++) {
        move->lengths[axis] = move->lengths[axis + 1];
        move->strides[TO][axis] = move->strides[TO][axis + 1];
        move->strides[FROM][axis] = move->strides[FROM][axis + 1];
    }
    return length;
}

/* The source's contiguous axis if that makes a plane to transpose, and otherwise the longest. */
static int32_t row_axis(const mpsx_cpu_move *move) {
    int32_t chosen = 0;
    for (int32_t axis = 0; axis < move->rank; axis++) {
        if (move->strides[FROM][axis] == 1 &&
            move->lengths[axis] * move->plane.columns >= SMALLEST_PLANE) {
            return axis;
        }
        chosen = move->lengths[axis] > move->lengths[chosen] ? axis : chosen;
    }
    return chosen;
}

void mpsx_cpu_plan_move(mpsx_cpu_move *move, int32_t size, int32_t rank, const int64_t *extents,
                        const int64_t *to_strides, const int64_t *from_strides) {
    list_axes(move, rank, extents, to_strides, from_strides);
    int32_t densest = 0;
    for (int32_t axis = 1; axis < move->rank; axis++) {
        densest =
            llabs(move->strides[TO][axis]) < llabs(move->strides[TO][densest]) ? axis : densest;
    }
    mpsx_cpu_plane *plane = &move->plane;
    plane->size = size;
    plane->columns = take_axis(move, densest, &plane->to_column, &plane->from_column);
    plane->rows = take_axis(move, row_axis(move), &plane->to_row, &plane->from_row);
}

static void move_planes(const mpsx_cpu_move *move, int32_t rank, char *to, const char *from) {
    if (rank == 0) {
        mpsx_cpu_isa.move_plane(to, from, &move->plane);
        return;
    }
    int64_t size = move->plane.size;
    for (int64_t i = 0; i < move->lengths[rank - 1]; i++) {
        move_planes(move, rank - 1, to + i * move->strides[TO][rank - 1] * size,
                    from + i * move->strides[FROM][rank - 1] * size);
    }
}

void mpsx_cpu_run_move(const mpsx_cpu_move *move, void *to, const void *from) {
    move_planes(move, move->rank, to, from);
}

void mpsx_cpu_read_block(void *values, const mpsx_cpu_block_view *block, void *spare) {
    bool is_half = mpsx_cpu_working_dtype(block->dtype) != block->dtype;
    mpsx_cpu_move move;
    mpsx_cpu_plan_move(&move, mpsx_item_size(block->dtype), block->rank, block->extents, NULL,
                       block->strides);
    mpsx_cpu_run_move(&move, is_half ? spare : values, block->address);
    if (is_half) {
        mpsx_cpu_isa.load_rows(values, 0, spare, 0, block->dtype, 1,
                               mpsx_shape_size(block->rank, block->extents));
    }
}

void mpsx_cpu_write_block(const mpsx_cpu_block_view *block, const void *values, void *spare) {
    if (mpsx_cpu_working_dtype(block->dtype) != block->dtype) {
        mpsx_cpu_isa.store_halves(spare, block->dtype, values,
                                  mpsx_shape_size(block->rank, block->extents));
        values = spare;
    }
    mpsx_cpu_move move;
    mpsx_cpu_plan_move(&move, mpsx_item_size(block->dtype), block->rank, block->extents,
                       block->strides, NULL);
    mpsx_cpu_run_move(&move, block->address, values);
}
