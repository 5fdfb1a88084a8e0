/* What the operating system says about the processor. */
#pragma once

#include "mpsx.h"

/* The cores on which this process may run. */
int32_t mpsx_cpu_core_count(void);

/* How many cores' worth of time its control groups allow it, rounded up; INT32_MAX for no limit. */
int32_t mpsx_cpu_core_quota(void);

/* The core that this thread is on, or -1 if the system does not say. */
int32_t mpsx_cpu_current_core(void);

/* Moves this thread to another core if it is on that one, and leaves it free to come back. */
void mpsx_cpu_leave_core(int32_t core);

void mpsx_cpu_model_name(char *name, size_t size);
