#include "cuda/plan.h"

#include <stdlib.h>

#include "cuda/routes.h"

mpsx_status mpsx_cuda_submit(mpsx_stream *owner, const mpsx_command_list *list, void **result,
                             mpsx_outcome *outcome) {
    (void)outcome;
    mpsx_cuda_stream *stream = owner->state;
    MPSX_CUDA_ENTER(stream->device);
    mpsx_cuda_steps steps;
    mpsx_cuda_work *work = NULL;
    mpsx_status status = mpsx_cuda_make_steps(stream, list, false, &steps);
    if (status == MPSX_OK) {
        status = mpsx_cuda_begin_work(stream, list->may_fault, &work);
    }
    if (status == MPSX_OK) {
        mpsx_status launched = mpsx_cuda_issue_steps(&steps, 0, steps.count, stream->handle);
        mpsx_cuda_end_work(stream, work, launched);
        *result = work;
    }
    mpsx_cuda_free_steps(&steps);
    return status;
}

mpsx_status mpsx_cuda_capture(mpsx_cuda_device *device, mpsx_cuda_issuer issue, void *context,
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
    mpsx_cuda_plan *plan = malloc(sizeof *plan);
    if (!plan) {
        return mpsx_fail_host_memory();
    }
    MPSX_CUDA_ENTER(stream->device);
    mpsx_cuda_steps steps;
    mpsx_status status = mpsx_cuda_make_steps(stream, list, false, &steps);
    if (status == MPSX_OK) {
        status = mpsx_cuda_capture(stream->device, issue_all, &steps, &plan->graph);
    }
    if (status == MPSX_OK) {
        plan->list = *list;
        *result = plan;
    } else {
        free(plan);
    }
    mpsx_cuda_free_steps(&steps);
    return status;
}

mpsx_status mpsx_cuda_launch_plan(mpsx_stream *owner, void *launched, void **result,
                                  mpsx_outcome *outcome) {
    (void)outcome;
    mpsx_cuda_stream *stream = owner->state;
    const mpsx_cuda_plan *plan = launched;
    MPSX_CUDA_ENTER(stream->device);
    mpsx_cuda_work *work;
    MPSX_TRY(mpsx_cuda_begin_work(stream, plan->list.may_fault, &work));
    CUresult started = mpsx_nvidia.cuGraphLaunch(plan->graph, stream->handle);
    mpsx_cuda_end_work(stream, work, mpsx_cuda_check(started, "launch a graph"));
    *result = work;
    return MPSX_OK;
}

void mpsx_cuda_free_plan(mpsx_stream *owner, void *freed) {
    const mpsx_cuda_stream *stream = owner->state;
    mpsx_cuda_plan *plan = freed;
    MPSX_CUDA_ENTER(stream->device);
    mpsx_nvidia.cuGraphExecDestroy(plan->graph);
    free(plan);
}
