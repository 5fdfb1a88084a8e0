/* The passes between lowering and the back end. */
#pragma once

#include "core/ir/ir.h"

/* Rewrites the commands from `first` on, which use no earlier temporary, into fewer. */
void mpsx_optimize(mpsx_ir *ir, int64_t first);

/* Afterwards each operand has its memory, and the list is ready to run. */
mpsx_status mpsx_run_passes(mpsx_ir *ir);
