/* The arguments of the kernels that evaluate expressions. */
#pragma once

#include "gpu/kernels/common/arguments.h"

/* View 0 is `out`, and the sources follow. */
#define MOST_VIEWS 9
#define MOST_CONSTANTS 16
/* After the views come a tile's column and row, which must be under their limits. */
enum { TILE_COLUMN = MOST_VIEWS, TILE_ROW, PLACES };

/* The general kernels read their expression from the arguments. It has at most one function. */
#define GENERAL_SOURCES 3
#define GENERAL_NODES 8
enum { NODE_SOURCE = 253, NODE_CONSTANT, NODE_CONVERT };
typedef struct {
    int32_t function, dtype, arguments[3];
} Node;

/* How a view's elements lie in a run. */
enum { ADJACENT, REPEATED, STRIDED };

typedef struct {
    Divisor length;
    int64_t strides[PLACES];
} ExpressionAxis;

/* An item is a run of elements along the fastest axis, which `steps` has the strides of. The axes
 * count items, the fastest first: `rank` of results, and then `term_rank` of terms.
 *
 * In a reduction, 2^team_shift threads share one slice of a result's terms. Their numbers in the
 * team are the bits of `member` from `rank_shift` up. */
typedef struct {
    Operand views[MOST_VIEWS];
    int64_t steps[MOST_VIEWS], constants[MOST_CONSTANTS];
    int64_t results, limits[2];
    int64_t terms, slice_length, slice_stride, identity;
    Divisor slices;
    int32_t rank, term_rank, team_shift, rank_shift, reduction, node_count;
    Node nodes[GENERAL_NODES];
    ExpressionAxis axes[MAX_AXES];
} ExpressionArguments;
