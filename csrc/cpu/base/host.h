/* What the operating system says about the processor. */
#pragma once

#include <pthread.h>

#include "mpsx.h"

/* Cores with higher numbers count as unknown. */
#define MPSX_CPU_MOST_CORES 1024

/* The cores on which this process may run. */
int32_t mpsx_cpu_core_count(void);

/* How many cores' worth of time its control groups allow it, rounded up; INT32_MAX for no limit. */
int32_t mpsx_cpu_core_quota(void);

/* The core that this thread is on, or -1 if the system does not say. */
int32_t mpsx_cpu_current_core(void);

/* Moves a thread that is awake off any core that is marked, and leaves it free to come back. */
void mpsx_cpu_move_thread(pthread_t thread, const bool *avoided);

void mpsx_cpu_model_name(char *name, size_t size);
