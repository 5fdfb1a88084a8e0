/* Elementwise expressions. */
#include <stdlib.h>

#include "cpu/access/evaluator.h"
#include "cpu/access/single.h"
#include "cpu/ops/step.h"

/* Where arrays lie different ways, a block is a tile that uses whole cache lines of each. */
#define TILE_BYTES 256
#define TILE_CAPACITY_BYTES (64 << 10)
#define MOST_REGISTER_BYTES (512 << 10)
/* Loops that each wait for a different array overlap only if they take turns this often. */
#define SHORT_TURN_BYTES 2048
#define MOST_NODES_IN_SHORT_TURNS 8
/* Such a row is worth blocks of its own, which can be used where they lie. */
#define LONG_ROW 512
#define SHORT_ROW 16
#define BLOCK_COST 10.0

static void map_blocks(const void *argument, int64_t begin, int64_t end, void *scratch) {
    mpsx_cpu_evaluator evaluator;
    mpsx_cpu_start_evaluator(&evaluator, argument, scratch);
    mpsx_cpu_go_to_block(&evaluator, begin);
    mpsx_cpu_evaluate_blocks(&evaluator, end - begin);
}

/* The densest axis of the sources that lie across `out`, and how many of them do. */
static int32_t count_transposed(const mpsx_expression_command *command, int32_t *across) {
    int32_t count = 0, last = command->out.rank - 1;
    for (int32_t i = 0; i < command->source_count; i++) {
        const int64_t *strides = command->sources[i].strides;
        /* A short last axis counts as part of each element. */
        int32_t own =
            last - (last > 1 && strides[last] == 1 && command->out.shape[last] < SHORT_ROW);
        int32_t densest = own;
        for (int32_t axis = 0; axis < own; axis++) {
            densest = strides[axis] != 0 && llabs(strides[axis]) < llabs(strides[densest])
                          ? axis
                          : densest;
        }
        *across = densest != own ? densest : *across;
        count += densest != own;
    }
    return count;
}

/* Whether a source repeats one strided row. Blocks of whole rows then gather it only once. */
static bool gathers_one_row(const mpsx_cpu_tiling *tiling) {
    int32_t last = tiling->rank - 1;
    for (int32_t view = 1; last > 0 && view <= tiling->command->source_count; view++) {
        if (tiling->strides[view][last - 1] == 0 && (uint64_t)tiling->strides[view][last] > 1) {
            return true;
        }
    }
    return false;
}

static int64_t row_capacity(const mpsx_cpu_tiling *tiling) {
    const mpsx_expression_command *command = tiling->command;
    int64_t capacity = tiling->capacity, length = tiling->shape[tiling->rank - 1];
    if (length < LONG_ROW || command->node_count == 1 || gathers_one_row(tiling)) {
        return capacity;
    }
    if (command->node_count <= MOST_NODES_IN_SHORT_TURNS) {
        capacity = mpsx_min(capacity, SHORT_TURN_BYTES / tiling->widest);
    }
    return mpsx_min(capacity, length & -tiling->group);
}

void mpsx_cpu_map(const mpsx_expression_command *command, const mpsx_cpu_context *context) {
    if (mpsx_cpu_try_single_loop(command, context)) {
        return;
    }
    int32_t last = command->out.rank - 1, across = last, order[MPSX_MAX_RANK] = {0};
    int32_t transposed = count_transposed(command, &across);
    for (int32_t axis = 0; axis <= last; axis++) {
        order[axis] = axis;
    }
    /* Blocks lie the way that most arrays do. */
    if (transposed > 1 && 2 * transposed > 1 + command->source_count) {
        order[across] = last;
        order[last] = across;
    }
    mpsx_cpu_tiling tiling;
    mpsx_cpu_start_tiling(&tiling, command, order);
    int64_t capacity = row_capacity(&tiling);
    if (transposed > 0) {
        int32_t size = mpsx_item_size(command->out.dtype);
        capacity = mpsx_min(TILE_CAPACITY_BYTES / size,
                            MOST_REGISTER_BYTES / (tiling.widest * (1 + tiling.register_count)));
        /* Where the later axes are short, a tile is lengthened to fill its block. */
        int64_t side = TILE_BYTES / size;
        int64_t sides = capacity / side / mpsx_shape_size(last - across, tiling.shape + across + 1);
        tiling.extents[across] = mpsx_min(tiling.shape[across], side * mpsx_max(sides, 1));
        tiling.element_cost *= 3;
    }
    mpsx_cpu_grow_tiling(&tiling, 0, tiling.rank, capacity);
    double cost = tiling.element_cost * (double)mpsx_shape_size(tiling.rank, tiling.extents);
    mpsx_cpu_parallel(context, mpsx_shape_size(tiling.rank, tiling.grid), BLOCK_COST + cost,
                      map_blocks, &tiling);
}

void mpsx_cpu_run_elementwise(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_map(&step->command->expression, context);
}
