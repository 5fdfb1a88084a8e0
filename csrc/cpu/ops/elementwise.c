/* Elementwise expressions. */
#include "cpu/access/evaluator.h"
#include "cpu/ops/step.h"

/* Where arrays lie different ways, a block is a square, so that it uses whole cache lines of each.
 */
#define TILE 64
#define BLOCK_COST 30.0

static void map_blocks(const void *argument, int64_t begin, int64_t end, void *scratch) {
    mpsx_cpu_evaluator evaluator;
    mpsx_cpu_start_evaluator(&evaluator, argument, scratch);
    for (mpsx_cpu_go_to_block(&evaluator, begin);; mpsx_cpu_go_to_next_block(&evaluator)) {
        mpsx_cpu_block_view out;
        mpsx_cpu_find_out(&evaluator, &out);
        const void *values = mpsx_cpu_evaluate(&evaluator, &out);
        if (values != out.address) {
            mpsx_cpu_write_block(&out, values, evaluator.spare);
        }
        if (++begin == end) {
            return;
        }
    }
}

/* The densest axis of the sources that lie across `out`, and how many of them do. */
static int32_t count_transposed(const mpsx_expression_command *command, int32_t *axis) {
    int32_t count = 0, last = command->out.rank - 1;
    for (int32_t i = 0; last > 0 && i < command->source_count; i++) {
        int32_t densest = mpsx_cpu_densest_axis(&command->sources[i]);
        if (densest != last) {
            *axis = densest;
            count++;
        }
    }
    return count;
}

void mpsx_cpu_map(const mpsx_expression_command *command, const mpsx_cpu_context *context) {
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
    if (transposed > 0 && command->out.shape[last] >= TILE / 4) {
        tiling.extents[across] = mpsx_min(tiling.shape[across], TILE);
        tiling.capacity =
            mpsx_max(tiling.capacity, mpsx_min(TILE * TILE, (64 << 10) / tiling.register_count));
        tiling.element_cost *= 3;
    }
    mpsx_cpu_grow_block(&tiling, 0);
    double cost = tiling.element_cost * (double)mpsx_shape_size(tiling.rank, tiling.extents);
    mpsx_cpu_parallel(context, mpsx_shape_size(tiling.rank, tiling.grid), BLOCK_COST + cost,
                      map_blocks, &tiling);
}

void mpsx_cpu_run_elementwise(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_map(&step->command->expression, context);
}
