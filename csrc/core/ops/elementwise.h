/* Elementwise functions, for the ops that are partly made of one. */
#pragma once

#include "core/ir/expression.h"
#include "core/ops/common/staging.h"

/* Of floats. `a`, and `b` unless it is NULL, are broadcast to `out`. */
void mpsx_emit_elementwise(mpsx_lowering *lowering, mpsx_elementwise function, const mpsx_layout *a,
                           const mpsx_layout *b, const mpsx_layout *out);

/* A command, and what it points to. */
typedef struct {
    mpsx_expression_command command;
    mpsx_view sources[MPSX_MAX_ARITY];
    mpsx_node nodes[MPSX_MAX_ARITY + 1];
    uint64_t constants[MPSX_MAX_ARITY];
} mpsx_plain_map;

/* Lowers the commonest call at once: an elementwise function of contiguous arrays that are all like
 * its new result. Returns false for any other. The call must have passed its checks. */
bool mpsx_try_plain_map(const mpsx_call *call, mpsx_plain_map *map);
