/* The passes between lowering and the back end. */
#pragma once

#include "core/ir/ir.h"

/* Runs every pass in turn. Afterwards each operand has its memory, and the list is ready to run. */
mpsx_status mpsx_run_passes(mpsx_ir *ir);
