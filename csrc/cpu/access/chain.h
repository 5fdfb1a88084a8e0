/* Turns a run of an expression's float32 functions into the links of a chain. */
#pragma once

#include "core/ir/ops.h"
#include "cpu/isa/choice.h"

/* A function may need a load, its own link and a store; or two prefetches and a call. */
enum { MPSX_CPU_MOST_LINKS = 3 * MPSX_MAX_NODES };

/* The node after the run that starts at function `first`, or `first` if no chain would pay. Sources
 * and constants may lie among its functions. It stops before node `limit`. */
int32_t mpsx_cpu_chain_end(const mpsx_expression_command *command, int32_t first, int32_t limit);

/* Returns the number of links. `slots` says where the values of each node go. Those below
 * `array_slots` are in the arrays themselves. */
int32_t mpsx_cpu_link_nodes(mpsx_cpu_link *links, const mpsx_expression_command *command,
                            int32_t first, int32_t end, const uint8_t *slots, int32_t array_slots);
