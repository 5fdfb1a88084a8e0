#include "cpu/base/context.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/base/system.h"
#include "cpu/base/memory.h"

/* Handing a part to another thread costs a few hundred nanoseconds. */
#define SMALLEST_PART_COST 2e3
/* More parts than threads let those that run sooner or faster take more of the job. */
#define MOST_PARTS_PER_THREAD 32
#define PREFERRED_PART_COST 20e3

void mpsx_cpu_parallel(const mpsx_cpu_context *context, int64_t count, double item_cost,
                       mpsx_cpu_task *task, const void *argument) {
    mpsx_cpu_parallel_within(context, MOST_PARTS_PER_THREAD, count, item_cost, task, argument);
}

void mpsx_cpu_parallel_within(const mpsx_cpu_context *context, int64_t most_parts_per_thread,
                              int64_t count, double item_cost, mpsx_cpu_task *task,
                              const void *argument) {
    double cost = (double)count * item_cost;
    int64_t width = mpsx_cpu_width(context);
    if (cost < 2 * SMALLEST_PART_COST || count == 1 || width == 1) {
        task(argument, 0, count, context->scratch);
        return;
    }
    int64_t parts = width * most_parts_per_thread;
    if (cost < (double)parts * PREFERRED_PART_COST) {
        int64_t rounds = (int64_t)(cost / PREFERRED_PART_COST) / width;
        parts = mpsx_min(parts, width * mpsx_max(rounds, 1));
        parts = mpsx_min(parts, (int64_t)(cost / SMALLEST_PART_COST));
        parts -= parts > width ? parts % width : 0;
    }
    mpsx_cpu_pool_run(task, argument, count, mpsx_min(parts, count), context->scratch);
}

void mpsx_cpu_release_shared(mpsx_cpu_context *context) {
    /* Cleared first, so that a child forked meanwhile cannot free the block again. */
    void *block = context->shared_block;
    int64_t size = context->shared_size;
    context->shared_block = context->shared = NULL;
    context->shared_size = 0;
    mpsx_cpu_free_block(block, size);
}

bool mpsx_cpu_reserve(mpsx_cpu_context *context, int64_t size) {
    if (size <= context->shared_size) {
        return true;
    }
    size = mpsx_round_up(size, 1 << 16);
    mpsx_cpu_release_shared(context);
    context->shared_block = mpsx_cpu_allocate_block(size, false, &context->shared);
    if (!context->shared_block) {
        context->outcome->status = MPSX_ERROR_MEMORY;
        snprintf(context->outcome->message, sizeof context->outcome->message,
                 "the host is out of memory for %" PRId64 " bytes of scratch space", size);
        return false;
    }
    context->shared_size = size;
    return true;
}

void mpsx_cpu_fault(mpsx_cpu_context *context, int64_t index) {
    if (context->outcome->status == MPSX_OK) {
        context->outcome->status = MPSX_ERROR_INDEX;
        context->outcome->fault_command = context->command_index;
        context->outcome->fault_index = index;
    }
}
