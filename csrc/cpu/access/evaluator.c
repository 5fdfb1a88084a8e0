#include "cpu/access/evaluator.h"

#define NOT_PLANNED UINT32_MAX

void mpsx_cpu_start_evaluator(mpsx_cpu_evaluator *evaluator, const mpsx_cpu_tiling *tiling,
                              void *scratch) {
    const mpsx_expression_command *command = tiling->command;
    int64_t count =
        (mpsx_shape_size(tiling->rank, tiling->extents) + tiling->group - 1) & -tiling->group;
    evaluator->tiling = tiling;
    evaluator->routine = NULL;
    evaluator->planned[0] = evaluator->planned[1] = NOT_PLANNED;
    /* An odd number of cache lines keeps the registers from competing for the same ones. */
    int64_t register_size = mpsx_round_up(count * tiling->widest, 64) | 64;
    for (int32_t i = 0; i <= tiling->register_count; i++) {
        evaluator->slots[MPSX_CPU_SPARE + i] = (char *)scratch + i * register_size;
    }
    for (int32_t i = 0; i < command->node_count; i++) {
        const mpsx_node *node = &command->nodes[i];
        if (node->function == MPSX_NODE_CONSTANT) {
            mpsx_cpu_fill(evaluator->slots[MPSX_CPU_FIRST_REGISTER + tiling->registers[i]],
                          command->constants[node->arguments[0]],
                          mpsx_item_size(mpsx_cpu_working_dtype(node->dtype)), count);
        }
    }
}

static void choose_routine(mpsx_cpu_evaluator *evaluator) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    bool is_short = evaluator->short_axes != 0;
    mpsx_cpu_routine *routine = &evaluator->routines[is_short];
    if (evaluator->planned[is_short] != evaluator->short_axes) {
        evaluator->planned[is_short] = evaluator->short_axes;
        for (int32_t axis = 0; axis < tiling->rank; axis++) {
            int64_t extent = tiling->extents[axis];
            routine->extents[axis] =
                mpsx_min(extent, tiling->shape[axis] - evaluator->position[axis] * extent);
        }
        mpsx_cpu_plan_routine(routine, tiling);
    } else if (routine == evaluator->routine) {
        return;
    }
    evaluator->routine = routine;
    memset(evaluator->loaded, 0, sizeof evaluator->loaded);
}

/* In bytes, from one block to the next along an axis. */
static int64_t jump(const mpsx_cpu_tiling *tiling, int32_t view, int32_t axis) {
    return tiling->strides[view][axis] * tiling->extents[axis] *
           mpsx_item_size(mpsx_cpu_tiled_view(tiling, view)->dtype);
}

static void go_to_position(mpsx_cpu_evaluator *evaluator) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    for (int32_t view = 0; view <= tiling->command->source_count; view++) {
        evaluator->slots[view] = mpsx_view_address(mpsx_cpu_tiled_view(tiling, view));
    }
    evaluator->short_axes = 0;
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        int64_t position = evaluator->position[axis];
        bool is_short = (position + 1) * tiling->extents[axis] > tiling->shape[axis];
        evaluator->short_axes |= (uint32_t)is_short << axis;
        for (int32_t view = 0; position > 0 && view <= tiling->command->source_count; view++) {
            evaluator->slots[view] += position * jump(tiling, view, axis);
        }
    }
    choose_routine(evaluator);
}

void mpsx_cpu_go_to_block(mpsx_cpu_evaluator *evaluator, int64_t number) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    for (int32_t axis = tiling->rank - 1; axis >= 0; axis--) {
        bool is_within = number < tiling->grid[axis];
        evaluator->position[axis] = is_within ? number : number % tiling->grid[axis];
        number = is_within ? 0 : number / tiling->grid[axis];
    }
    go_to_position(evaluator);
}

static inline void evaluate(mpsx_cpu_evaluator *evaluator) {
    const mpsx_cpu_routine *routine = evaluator->routine;
    const mpsx_cpu_instruction *next = routine->instructions, *end = next + routine->length;
    char **slots = evaluator->slots;
    for (; next < end; next++) {
        char *out = slots[next->out], *first = slots[next->arguments[0]];
        if (next->kind == MPSX_CPU_LOOP) {
            next->loop(out, first, slots[next->arguments[1]], slots[next->arguments[2]],
                       routine->padded_count, 0);
        } else if (next->kind == MPSX_CPU_CHAIN) {
            mpsx_cpu_isa.run_chain(routine->links + next->links.first, next->links.count, slots,
                                   routine->padded_count);
        } else if (next->kind == MPSX_CPU_MOVE) {
            mpsx_cpu_run_move(next->move, out, first);
        } else if (next->kind == MPSX_CPU_CLEAR_TAIL) {
            memset(out + routine->count * next->size, 0,
                   (size_t)((routine->padded_count - routine->count) * next->size));
        } else if (evaluator->loaded[next->arguments[0]] == first) {
            next += next->skipped;
        } else {
            evaluator->loaded[next->arguments[0]] = first;
        }
    }
}

void mpsx_cpu_evaluate_blocks(mpsx_cpu_evaluator *evaluator, int64_t count) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    evaluate(evaluator);
    if (count == 1) {
        return;
    }
    int32_t fastest = tiling->rank - 1, views = 1 + tiling->command->source_count;
    while (tiling->grid[fastest] == 1) {
        fastest--;
    }
    int64_t jumps[MPSX_CPU_VIEWS], *position = evaluator->position;
    int64_t whole_blocks = tiling->shape[fastest] / tiling->extents[fastest];
    for (int32_t view = 0; view < views; view++) {
        jumps[view] = jump(tiling, view, fastest);
    }
    while (--count > 0) {
        if (++position[fastest] < whole_blocks) {
            for (int32_t view = 0; view < views; view++) {
                evaluator->slots[view] += jumps[view];
            }
        } else {
            for (int32_t axis = fastest; position[axis] == tiling->grid[axis]; position[--axis]++) {
                position[axis] = 0;
            }
            go_to_position(evaluator);
        }
        evaluate(evaluator);
    }
}

mpsx_cpu_terms mpsx_cpu_evaluate_terms(mpsx_cpu_evaluator *evaluator) {
    evaluate(evaluator);
    mpsx_cpu_terms terms = evaluator->routine->terms;
    terms.values = evaluator->slots[evaluator->routine->result];
    return terms;
}
