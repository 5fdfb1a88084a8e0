/* The worker threads that all streams share. */
#pragma once

#include <pthread.h>

#include "mpsx.h"

/* Scratch: the private memory of each thread that runs tasks, aligned to 64 bytes. */
#define MPSX_CPU_SCRATCH_SIZE (2 << 20)

/* Does items `begin` to `end` - 1. The split depends only on the number of threads. */
typedef void mpsx_cpu_task(const void *argument, int64_t begin, int64_t end, void *scratch);

/* Reads MPSX_NUM_THREADS. Call it before anything below. */
mpsx_status mpsx_cpu_pool_open(void);

/* How many threads may work on one job, the caller included. */
int32_t mpsx_cpu_pool_width(void);

/* Does `count` items in `parts` runs, on this thread and on whichever workers are free. */
void mpsx_cpu_pool_run(mpsx_cpu_task *task, const void *argument, int64_t count, int64_t parts,
                       void *scratch);

/* How many forks lie between the process that opened the pool and this one. */
uint32_t mpsx_cpu_fork_count(void);

/* Starts a thread that leaves asynchronous signals to the program's own threads. */
bool mpsx_cpu_start_thread(pthread_t *thread, void *(*function)(void *), void *argument);
