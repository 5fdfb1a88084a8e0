#include "cuda/plan.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/steps.h"
#include "cuda/stream.h"

typedef struct {
    mpsx_command_list list;
    CUgraphExec graph;
    mpsx_cuda_block *workspace;
} graph_plan;

typedef mpsx_status (*issuer)(void *context, CUstream stream);

/* Makes a graph of what `issue` launches. It captures a non-blocking stream of its own, so that
 * other threads may go on using the default stream meanwhile. */
static mpsx_status capture(mpsx_cuda_device *device, issuer issue, void *context,
                           CUgraphExec *executable) {
    const char *doing = "capture a graph";
    CUstream stream;
    CUgraph graph = NULL;
    MPSX_CUDA_TRY(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), doing);
    CUresult result = mpsx_nvidia.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    mpsx_status status = mpsx_cuda_check(result, doing);
    if (status == MPSX_OK) {
        status = issue(context, stream);
        result = mpsx_nvidia.cuStreamEndCapture(stream, &graph);
    }
    if (status == MPSX_OK && result == CUDA_SUCCESS) {
        result = MPSX_CUDA_WITH_ROOM(device, cuGraphInstantiateWithFlags(executable, graph, 0));
    }
    if (graph) {
        mpsx_nvidia.cuGraphDestroy(graph);
    }
    mpsx_nvidia.cuStreamDestroy(stream);
    return status == MPSX_OK ? mpsx_cuda_check(result, doing) : status;
}

static mpsx_status issue_all(void *context, CUstream stream) {
    const mpsx_cuda_steps *steps = context;
    return mpsx_cuda_issue_steps(steps, 0, steps->count, stream);
}

mpsx_status mpsx_cuda_compile_plan(mpsx_stream *owner, const mpsx_command_list *list,
                                   void **result) {
    mpsx_cuda_stream *stream = owner->state;
    graph_plan *plan = malloc(sizeof *plan);
    if (!plan) {
        return mpsx_fail_host_memory();
    }
    MPSX_CUDA_ENTER(stream->device);
    mpsx_cuda_steps steps;
    mpsx_status status = mpsx_cuda_make_steps(stream, list, false, &steps);
    if (status == MPSX_OK) {
        status = capture(stream->device, issue_all, &steps, &plan->graph);
    }
    if (status == MPSX_OK) {
        plan->list = *list;
        plan->workspace = steps.workspace;
        steps.workspace = NULL;
        *result = plan;
    } else {
        free(plan);
    }
    mpsx_cuda_free_steps(&steps);
    return status;
}

static mpsx_status launch_graph(const mpsx_cuda_stream *stream, CUgraphExec graph) {
    return mpsx_cuda_check(mpsx_nvidia.cuGraphLaunch(graph, stream->handle), "launch a graph");
}

mpsx_status mpsx_cuda_launch_plan(mpsx_stream *owner, void *launched, void **result,
                                  mpsx_outcome *outcome) {
    (void)outcome;
    mpsx_cuda_stream *stream = owner->state;
    const graph_plan *plan = launched;
    MPSX_CUDA_ENTER(stream->device);
    mpsx_cuda_work *work;
    MPSX_TRY(mpsx_cuda_begin_work(stream, plan->list.may_fault, &work));
    mpsx_cuda_end_work(stream, work, launch_graph(stream, plan->graph));
    *result = work;
    return MPSX_OK;
}

void mpsx_cuda_free_plan(mpsx_stream *owner, void *freed) {
    const mpsx_cuda_stream *stream = owner->state;
    graph_plan *plan = freed;
    MPSX_CUDA_ENTER(stream->device);
    mpsx_nvidia.cuGraphExecDestroy(plan->graph);
    mpsx_cuda_return_block(stream->device, plan->workspace);
    free(plan);
}

/* Profiling puts an event between the commands, inside a graph, so that the times hold none of the
 * host's cost of launching. A batch of commands at a time keeps the events few. */
#define PROFILE_BATCH 256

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
    MPSX_TRY(launch_graph(stream, graph));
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
    for (; batch->first_command < count; batch->first_command += PROFILE_BATCH) {
        batch->command_count = mpsx_min(PROFILE_BATCH, count - batch->first_command);
        CUgraphExec graph = NULL;
        MPSX_TRY(capture(batch->steps.device, issue_with_events, batch, &graph));
        mpsx_status status = time_batch(batch, graph, timings);
        mpsx_nvidia.cuGraphExecDestroy(graph);
        MPSX_TRY(status);
    }
    return MPSX_OK;
}

/* Names each command by its kernels, as many of them as fit. */
static void name_commands(const mpsx_cuda_steps *steps, int64_t count, mpsx_timing *timings) {
    memset(timings, 0, (size_t)count * sizeof *timings);
    for (size_t index = 0; index < steps->count; index++) {
        const mpsx_cuda_step *step = &steps->items[index];
        char *text = timings[step->command].implementation;
        size_t used = strlen(text), room = sizeof timings->implementation - used;
        bool repeats = used && !strcmp(step[-1].name, step->name);
        if (!repeats &&
            snprintf(text + used, room, "%s%s", used ? " + " : "", step->name) >= (int)room) {
            text[used] = '\0';
        }
    }
}

mpsx_status mpsx_cuda_profile_plan(mpsx_stream *owner, void *profiled, mpsx_timing *timings,
                                   mpsx_outcome *outcome) {
    mpsx_cuda_stream *stream = owner->state;
    const mpsx_command_list *list = &((graph_plan *)profiled)->list;
    MPSX_CUDA_ENTER(stream->device);
    profiler batch = {0};
    mpsx_cuda_work *work = NULL;
    mpsx_status status = mpsx_cuda_make_steps(stream, list, true, &batch.steps);
    if (status == MPSX_OK) {
        status = mpsx_cuda_begin_work(stream, list->may_fault, &work);
    }
    if (status == MPSX_OK) {
        name_commands(&batch.steps, list->count, timings);
        mpsx_cuda_end_work(stream, work, time_commands(&batch, list->count, timings));
        mpsx_cuda_wait(owner, work, INFINITY, outcome);
        mpsx_cuda_free_work(owner, work);
    }
    for (size_t index = 0; index < MPSX_COUNT_OF(batch.events) && batch.events[index]; index++) {
        mpsx_nvidia.cuEventDestroy(batch.events[index]);
    }
    mpsx_cuda_free_steps(&batch.steps);
    return status;
}
