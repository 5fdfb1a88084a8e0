/* Builds the expression of an elementwise or reduce command. */
#pragma once

#include "core/base/functions.h"
#include "core/ir/ir.h"

typedef struct {
    int32_t node_count, source_count, constant_count;
    bool is_too_large; /* something was left out, so it must not be used */
    mpsx_node nodes[MPSX_MAX_NODES];
    uint64_t constants[MPSX_MAX_CONSTANTS];
    mpsx_layout out, sources[MPSX_MAX_NODE_SOURCES]; /* of one shape */
} mpsx_expression;

void mpsx_expression_start(mpsx_expression *expression, const mpsx_layout *out);

/* Each returns the number of a node. A source broadcasts to `out`. Equal sources share a node, and
 * so do equal constants. */
int32_t mpsx_expression_source(mpsx_expression *expression, const mpsx_view *source);
int32_t mpsx_expression_constant(mpsx_expression *expression, mpsx_dtype dtype, uint64_t bits);
int32_t mpsx_expression_apply(mpsx_expression *expression, int32_t function, mpsx_dtype dtype,
                              int32_t argument_count, const int32_t *arguments);
/* The node itself, if it has that dtype. */
int32_t mpsx_expression_convert(mpsx_expression *expression, int32_t node, mpsx_dtype dtype);

/* Each appends a command, and rearranges the expression's layouts. */
void mpsx_emit_map(mpsx_ir *ir, mpsx_expression *expression);
void mpsx_emit_reduction(mpsx_ir *ir, mpsx_expression *expression, mpsx_reduction reduction);
