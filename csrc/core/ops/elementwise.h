/* Elementwise functions, for the ops that are partly made of one. */
#pragma once

#include "core/ir/expression.h"
#include "core/ops/common/staging.h"

/* Of floats. `a`, and `b` unless it is NULL, are broadcast to `out`. */
void mpsx_emit_elementwise(mpsx_lowering *lowering, mpsx_elementwise function, const mpsx_layout *a,
                           const mpsx_layout *b, const mpsx_layout *out);
