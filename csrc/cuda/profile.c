#include "cuda/profile.h"

#include <math.h>

#include "cuda/plan.h"
#include "cuda/routes.h"

/* Profiling puts an event between the commands, inside a graph, so that the times hold none of the
 * host's cost of launching. A batch of commands at a time needs few events, and allows Ctrl-C. */
#define PROFILE_BATCH 32
/* A batch starts as one command, and doubles while it takes less than this. */
#define QUICK_BATCH_SECONDS 0.01

typedef struct {
    mpsx_cuda_steps steps;
    size_t next_step;
    int64_t first_command, command_count;
    CUevent events[PROFILE_BATCH + 1];
} profiler;

static mpsx_status issue_with_events(void *context, CUstream stream) {
    profiler *batch = context;
    const mpsx_cuda_steps *steps = &batch->steps;
    for (int64_t index = 0; index <= batch->command_count; index++) {
        size_t first = batch->next_step;
        while (batch->next_step < steps->count &&
               steps->items[batch->next_step].command < batch->first_command + index) {
            batch->next_step++;
        }
        MPSX_TRY(mpsx_cuda_issue_steps(steps, first, batch->next_step, stream));
        if (!batch->events[index]) {
            MPSX_CUDA_TRY(cuEventCreate(&batch->events[index], CU_EVENT_DEFAULT),
                          "create an event");
        }
        MPSX_CUDA_TRY(
            cuEventRecordWithFlags(batch->events[index], stream, CU_EVENT_RECORD_EXTERNAL),
            "time a command");
    }
    return MPSX_OK;
}

static mpsx_status time_batch(profiler *batch, CUgraphExec graph, mpsx_timing *timings) {
    const mpsx_cuda_stream *stream = batch->steps.stream;
    MPSX_CUDA_TRY(cuGraphUpload(graph, stream->handle), "upload a graph");
    MPSX_CUDA_TRY(cuGraphLaunch(graph, stream->handle), "launch a graph");
    MPSX_CUDA_TRY(cuStreamSynchronize(stream->handle), "finish work");
    for (int64_t index = 0; index < batch->command_count; index++) {
        float milliseconds;
        MPSX_CUDA_TRY(
            cuEventElapsedTime(&milliseconds, batch->events[index], batch->events[index + 1]),
            "time a command");
        timings[batch->first_command + index].seconds = milliseconds * 1e-3;
    }
    return MPSX_OK;
}

static mpsx_status time_commands(profiler *batch, int64_t count, mpsx_timing *timings) {
    int64_t size = 1;
    for (; batch->first_command < count; batch->first_command += batch->command_count) {
        MPSX_TRY(mpsx_profile_may_go_on());
        batch->command_count = mpsx_min(size, count - batch->first_command);
        double start = mpsx_now();
        CUgraphExec graph = NULL;
        MPSX_TRY(mpsx_cuda_capture(batch->steps.device, issue_with_events, batch, &graph));
        mpsx_status status = time_batch(batch, graph, timings);
        mpsx_nvidia.cuGraphExecDestroy(graph);
        MPSX_TRY(status);
        size = mpsx_now() - start < QUICK_BATCH_SECONDS ? mpsx_min(2 * size, PROFILE_BATCH) : 1;
    }
    return MPSX_OK;
}

static void name_commands(const mpsx_cuda_steps *steps, mpsx_timing *timings) {
    for (size_t index = 0; index < steps->count; index++) {
        mpsx_timing_add_name(&timings[steps->items[index].command], steps->items[index].name);
    }
}

mpsx_status mpsx_cuda_profile_plan(mpsx_stream *owner, void *profiled, mpsx_timing *timings,
                                   mpsx_outcome *outcome) {
    mpsx_cuda_stream *stream = owner->state;
    const mpsx_command_list *list = &((mpsx_cuda_plan *)profiled)->list;
    MPSX_CUDA_ENTER(stream->device);
    profiler batch = {0};
    mpsx_cuda_work *work = NULL;
    mpsx_status status = mpsx_cuda_make_steps(stream, list, true, &batch.steps);
    if (status == MPSX_OK) {
        status = mpsx_cuda_begin_work(stream, list->may_fault, &work);
    }
    if (status == MPSX_OK) {
        name_commands(&batch.steps, timings);
        mpsx_status timed = time_commands(&batch, list->count, timings);
        /* An interruption is no failure of the work. */
        status = timed == MPSX_ERROR_INTERRUPTED ? timed : MPSX_OK;
        mpsx_cuda_end_work(stream, work, status == MPSX_OK ? timed : MPSX_OK);
        mpsx_cuda_wait(owner, work, INFINITY, outcome);
        mpsx_cuda_free_work(owner, work);
    }
    for (size_t index = 0; index < MPSX_COUNT_OF(batch.events) && batch.events[index]; index++) {
        mpsx_nvidia.cuEventDestroy(batch.events[index]);
    }
    mpsx_cuda_free_steps(&batch.steps);
    return status;
}
