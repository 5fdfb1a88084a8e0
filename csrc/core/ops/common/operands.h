/* Makes a call's arrays into the arguments of an expression. */
#pragma once

#include "core/ir/expression.h"
#include "core/ops/common/staging.h"

/* A node for `source` in that dtype. If the dtype is a float, any float will do, and other sources
 * become float32. */
int32_t mpsx_add_argument(mpsx_lowering *lowering, mpsx_expression *expression,
                          const mpsx_view *source, mpsx_dtype dtype);
