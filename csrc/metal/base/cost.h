/* Rough sizes of commands, from which long work is split.
 *
 * While a display is attached, macOS kills a command buffer that holds the GPU for long; a few
 * hundred milliseconds is reported to be enough. Costs are in multiply-adds. */
#pragma once

#include "core/ir/command.h"

double mpsx_metal_cost(const mpsx_command *command);
double mpsx_metal_product_cost(const mpsx_matmul_command *product);

/* The most that one command buffer is to cost: MPSX_METAL_BUFFER_WORK, if that is set. */
mpsx_status mpsx_metal_read_budget(double *budget);
