/* Turns checked calls into commands. Ops lower without checking for errors: see core/ir/ir.h. */
#pragma once

#include "core/ops/common/staging.h"

/* Appends the commands of each call to `ir`. */
void mpsx_lower(mpsx_ir *ir, const mpsx_call *calls, int64_t count);

/* With `may_overlap`, it takes `out` to overlap a source, whatever their addresses say. */
void mpsx_lower_call(mpsx_ir *ir, const mpsx_call *call, bool may_overlap);
