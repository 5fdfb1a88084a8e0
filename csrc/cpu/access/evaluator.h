/* Evaluates an expression over one block at a time, a node at a time, so no compiler is needed. */
#pragma once

#include "core/ir/ops.h"
#include "cpu/access/block.h"
#include "cpu/isa/choice.h"

enum { MPSX_CPU_VIEWS = 1 + MPSX_MAX_NODE_SOURCES };

/* How an expression is cut into blocks. Its axes may be in another order than the command's. */
typedef struct {
    const mpsx_expression_command *command;
    int32_t rank;
    int64_t shape[MPSX_MAX_RANK], strides[MPSX_CPU_VIEWS][MPSX_MAX_RANK]; /* out, then sources */
    int64_t extents[MPSX_MAX_RANK], grid[MPSX_MAX_RANK]; /* of a whole block; of all the blocks */
    int64_t capacity; /* the most elements that a block should have */
    int64_t group;    /* loops run over a multiple of this many */
    double element_cost;
    /* A register holds one node's values for a block. */
    uint8_t registers[MPSX_MAX_NODES];
    int32_t register_count, widest;
} mpsx_cpu_tiling;

/* Leaves the extents at 1. `order` lists the command's axes. */
void mpsx_cpu_start_tiling(mpsx_cpu_tiling *tiling, const mpsx_expression_command *command,
                           const int32_t *order);
/* Grows the block to its capacity, from the last axis back to axis `first`, and sets the grid. */
void mpsx_cpu_grow_block(mpsx_cpu_tiling *tiling, int32_t first);

/* One thread's work on a tiling. */
typedef struct {
    const mpsx_cpu_tiling *tiling;
    char *registers, *spare;
    int64_t register_size;
    /* The present block. */
    int64_t position[MPSX_MAX_RANK], extents[MPSX_MAX_RANK], count;
    /* Where each source's register was loaded from, so that a broadcast block is loaded once. */
    const char *loaded[MPSX_MAX_NODE_SOURCES];
} mpsx_cpu_evaluator;

void mpsx_cpu_start_evaluator(mpsx_cpu_evaluator *evaluator, const mpsx_cpu_tiling *tiling,
                              void *scratch);
/* Blocks are numbered in C order. */
void mpsx_cpu_go_to_block(mpsx_cpu_evaluator *evaluator, int64_t number);
void mpsx_cpu_go_to_next_block(mpsx_cpu_evaluator *evaluator);

/* The present block of `out`, without the axes that it repeats along. */
void mpsx_cpu_find_out(const mpsx_cpu_evaluator *evaluator, mpsx_cpu_block_view *out);

/* Returns the block's values, in C order and their working dtype. If `out` is not NULL, the last
 * node may put them there, and need not round them to a half type. */
const void *mpsx_cpu_evaluate(mpsx_cpu_evaluator *evaluator, const mpsx_cpu_block_view *out);
