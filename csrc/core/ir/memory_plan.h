/* The pass that gives temporaries their addresses. */
#pragma once

#include "core/ir/ir.h"

/* Puts every temporary in one allocation, `ir->scratch`, and points the operands there. A temporary
 * lives from the first command that uses it to the last. Two share bytes only if they are never
 * alive together. */
mpsx_status mpsx_plan_memory(mpsx_ir *ir);
