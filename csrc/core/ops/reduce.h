/* Reductions, for the ops that are partly made of one. */
#pragma once

#include "core/ops/common/staging.h"

/* Reduces a * b over the axes that `out` would be broadcast along. `a` is not empty, and `b`
 * broadcasts to it or has no memory. All three layouts are rearranged. */
void mpsx_emit_reduce(mpsx_lowering *lowering, mpsx_reduction reduction, mpsx_layout *a,
                      mpsx_layout *b, mpsx_layout *out);
