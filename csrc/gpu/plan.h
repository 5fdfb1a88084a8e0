/* Turns a command into launches of the portable kernels. A custom command has none. */
#pragma once

#include "gpu/base/dispatch.h"

/* For mpsx_target. Reductions take several more launches, which only a large array repays. */
#define MPSX_GPU_LONGEST_COLUMN 1023
#define MPSX_GPU_FEWEST_COLUMN_ELEMENTS (1 << 22)

/* The workspace that its launches need among themselves. */
int64_t mpsx_gpu_workspace_bytes(const mpsx_command *command, const mpsx_gpu_target *target);

/* Emits the launches, to be run in order. `index` is what a fault will name. */
mpsx_status mpsx_gpu_plan(const mpsx_command *command, int64_t index,
                          const mpsx_gpu_target *target);
