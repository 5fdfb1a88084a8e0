/* Sorts one long row on all threads. */
#pragma once

#include "cpu/ops/ordered/keys.h"

/* Stores the first `count` results. It replaces the context's shared memory. */
void mpsx_cpu_sort_long_row(mpsx_cpu_keyed_row *row, int64_t count, mpsx_cpu_context *context);
