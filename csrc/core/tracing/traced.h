/* A traced kernel: a graph with its arguments and results. */
#pragma once

#include "core/tracing/expansion.h"

/* Takes over the graph, unless it fails. Its argument slots and then its result slots are the
 * ports. */
mpsx_status mpsx_traced_create(mpsx_graph *graph, mpsx_array *const *results, int32_t result_count,
                               mpsx_kernel *sibling, mpsx_kernel **kernel);

/* NULL for any other kernel. */
mpsx_traced *mpsx_traced_of(const mpsx_kernel *kernel);
