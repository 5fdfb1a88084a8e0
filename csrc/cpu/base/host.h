/* What the operating system says about the processor. */
#pragma once

#include "mpsx.h"

/* The cores on which this process may run. */
int32_t mpsx_cpu_core_count(void);

/* How many cores' worth of time its control groups allow it, rounded up; INT32_MAX for no limit. */
int32_t mpsx_cpu_core_quota(void);

/* The core that this thread is on, or -1 if the system does not say. */
int32_t mpsx_cpu_current_core(void);

/* Moves this thread to the allowed core that comes `distance` after that one, going round, unless
 * there are too few. It stays free to run on any. */
void mpsx_cpu_move_past_core(int32_t core, int32_t distance);

void mpsx_cpu_model_name(char *name, size_t size);
