/* How an expression is cut into blocks, and where its values lie while a block is evaluated. */
#pragma once

#include "core/base/functions.h"
#include "core/ir/ops.h"
#include "cpu/access/block.h"

enum { MPSX_CPU_VIEWS = 1 + MPSX_MAX_NODE_SOURCES };

/* Its axes may be in another order than the command's. View 0 is `out`, and the sources follow. */
typedef struct {
    const mpsx_expression_command *command;
    int32_t rank;
    int64_t shape[MPSX_MAX_RANK], strides[MPSX_CPU_VIEWS][MPSX_MAX_RANK];
    int64_t extents[MPSX_MAX_RANK], grid[MPSX_MAX_RANK]; /* of a whole block; of all the blocks */
    int64_t capacity; /* the most elements for which the registers stay in the nearest cache */
    int64_t group;    /* loops run over a multiple of this many */
    double element_cost;
    /* A register holds one node's values for a block. */
    uint8_t registers[MPSX_MAX_NODES];
    int32_t register_count, widest;
    /* Only for a reduction. Its terms are rows, which have the axes from `row_axis` on. */
    bool gives_terms, takes_gaps; /* the second, if the rows may lie apart */
    bool gives_factors;           /* the last node is a product, which is left to the sum */
    int32_t row_axis;
} mpsx_cpu_tiling;

static inline const mpsx_view *mpsx_cpu_tiled_view(const mpsx_cpu_tiling *tiling, int32_t view) {
    return view == 0 ? &tiling->command->out : &tiling->command->sources[view - 1];
}

/* In rough nanoseconds. */
double mpsx_cpu_element_cost(const mpsx_expression_command *command);

/* Leaves the extents at 1. `order` lists the command's axes. */
void mpsx_cpu_start_tiling(mpsx_cpu_tiling *tiling, const mpsx_expression_command *command,
                           const int32_t *order);

/* As mpsx_cpu_grow_block, and sets the grid. */
void mpsx_cpu_grow_tiling(mpsx_cpu_tiling *tiling, int32_t first, int32_t end, int64_t capacity);
