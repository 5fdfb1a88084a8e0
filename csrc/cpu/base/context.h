/* What a running command may use: threads, scratch memory, and somewhere to report. */
#pragma once

#include "core/runtime/backend.h"
#include "cpu/base/pool.h"

/* A task may use this much of its thread's scratch memory. The rest is for a nested context. */
#define MPSX_CPU_TASK_SCRATCH_SIZE (768 << 10)
#define MPSX_CPU_NESTED_SHARED_SIZE (MPSX_CPU_SCRATCH_SIZE - MPSX_CPU_TASK_SCRATCH_SIZE)

/* Rough nanoseconds on one core, which decide how work is split and where it runs. */
#define MPSX_CPU_BYTE_COST 0.05
#define MPSX_CPU_MULTIPLY_ADD_COST 0.03

typedef struct {
    void *scratch; /* this thread's */
    char *shared;  /* for all of a command's tasks; see mpsx_cpu_reserve */
    int64_t shared_size;
    void *shared_block; /* what holds it */
    bool is_nested;
    int64_t command_index;
    mpsx_outcome *outcome;
} mpsx_cpu_context;

/* A context for a task that does a whole job, such as one product of a batch, on its own thread. */
static inline mpsx_cpu_context mpsx_cpu_nested_context(void *scratch) {
    return (mpsx_cpu_context){
        .scratch = scratch,
        .shared = (char *)scratch + MPSX_CPU_TASK_SCRATCH_SIZE,
        .shared_size = MPSX_CPU_NESTED_SHARED_SIZE,
        .is_nested = true,
    };
}

static inline int32_t mpsx_cpu_width(const mpsx_cpu_context *context) {
    return context->is_nested ? 1 : mpsx_cpu_pool_width();
}

/* Does `count` items that cost about `item_cost` each, on as many threads as that is worth. */
void mpsx_cpu_parallel(const mpsx_cpu_context *context, int64_t count, double item_cost,
                       mpsx_cpu_task *task, const void *argument);

/* The same, with a limit on how finely they are split. */
void mpsx_cpu_parallel_within(const mpsx_cpu_context *context, int64_t most_parts_per_thread,
                              int64_t count, double item_cost, mpsx_cpu_task *task,
                              const void *argument);

/* Makes `shared` at least this large, losing what it held, or fails the run and returns false. */
bool mpsx_cpu_reserve(mpsx_cpu_context *context, int64_t size);
void mpsx_cpu_release_shared(mpsx_cpu_context *context);

/* Records an index out of range. Not for tasks. */
void mpsx_cpu_fault(mpsx_cpu_context *context, int64_t index);
