/* Elementwise expressions. */
#include <stdlib.h>

#include "cpu/access/evaluator.h"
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
#define MOST_SHORT_ELEMENTS 256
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

/* Whether the whole expression is one loop over the arrays' own memory. */
static bool is_one_loop(const mpsx_expression_command *command) {
    bool is_one = true;
    for (int32_t i = 0; i < command->node_count; i++) {
        const mpsx_node *node = &command->nodes[i];
        is_one &= mpsx_cpu_working_dtype(node->dtype) == node->dtype &&
                  (node->argument_count == 0 || i == command->node_count - 1);
    }
    for (int32_t i = 0; i < command->source_count; i++) {
        is_one &= command->sources[i].strides[command->out.rank - 1] == 1;
    }
    return is_one;
}

static int64_t row_capacity(const mpsx_cpu_tiling *tiling) {
    const mpsx_expression_command *command = tiling->command;
    int64_t capacity = tiling->capacity, length = tiling->shape[tiling->rank - 1];
    if (length < LONG_ROW || command->node_count == 1) {
        return capacity;
    }
    if (command->node_count <= MOST_NODES_IN_SHORT_TURNS && !is_one_loop(command)) {
        capacity = mpsx_min(capacity, SHORT_TURN_BYTES / tiling->widest);
    }
    return mpsx_min(capacity, length & -tiling->group);
}

/* One function of a few adjacent elements, for which planning blocks would cost more than it does.
 */
static bool try_short_loop(const mpsx_expression_command *command) {
    const mpsx_view *out = &command->out;
    const mpsx_node *nodes = command->nodes, *function = &nodes[command->node_count - 1];
    int64_t count = out->shape[0];
    if (out->rank > 1 || count > MOST_SHORT_ELEMENTS || out->strides[0] != 1 ||
        function->function >= MPSX_FUNCTION_COUNT || !is_one_loop(command)) {
        return false;
    }
    mpsx_dtype dtype = nodes[function->arguments[2]].dtype;
    bool has_only_floats =
        mpsx_is_float(nodes[function->arguments[0]].dtype) && mpsx_is_float(out->dtype);
    int64_t padded = mpsx_round_up(count, has_only_floats ? MPSX_CPU_FLOAT_GROUP : MPSX_CPU_GROUP);
    _Alignas(64) uint64_t rooms[1 + MPSX_MAX_ARITY][MOST_SHORT_ELEMENTS];
    void *values[MPSX_MAX_ARITY];
    for (int32_t i = 0; i < MPSX_MAX_ARITY; i++) {
        const mpsx_node *node = &nodes[function->arguments[i]];
        int32_t size = mpsx_item_size(node->dtype);
        values[i] = rooms[1 + i];
        if (i >= function->argument_count) {
            values[i] = values[i - 1];
        } else if (node->function == MPSX_NODE_CONSTANT) {
            mpsx_cpu_fill(values[i], command->constants[node->arguments[0]], size, padded);
        } else if (count == padded) {
            values[i] = mpsx_view_address(&command->sources[node->arguments[0]]);
        } else {
            memset(values[i], 0, (size_t)(padded * size));
            memcpy(values[i], mpsx_view_address(&command->sources[node->arguments[0]]),
                   (size_t)(count * size));
        }
    }
    void *result = count == padded ? mpsx_view_address(out) : (void *)rooms[0];
    mpsx_cpu_isa.function_loops[function->function][dtype](result, values[0], values[1], values[2],
                                                           padded);
    if (count < padded) {
        memcpy(mpsx_view_address(out), result, (size_t)(count * mpsx_item_size(out->dtype)));
    }
    return true;
}

void mpsx_cpu_map(const mpsx_expression_command *command, const mpsx_cpu_context *context) {
    if (try_short_loop(command)) {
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
        tiling.extents[across] = mpsx_min(tiling.shape[across], TILE_BYTES / size);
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
