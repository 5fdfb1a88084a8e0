/* Runs command lists: at once, or as Programs, which are CUDA graphs. */
#pragma once

#include "cuda/base/memory.h"

typedef struct {
    mpsx_command_list list;
    CUgraphExec graph;
} mpsx_cuda_plan;

typedef mpsx_status (*mpsx_cuda_issuer)(void *context, CUstream stream);

/* Makes a graph of what `issue` launches. It captures a non-blocking stream of its own, so that
 * other threads may go on using the default stream meanwhile. */
mpsx_status mpsx_cuda_capture(mpsx_cuda_device *device, mpsx_cuda_issuer issue, void *context,
                              CUgraphExec *executable);

mpsx_status mpsx_cuda_submit(mpsx_stream *stream, const mpsx_command_list *list, void **work,
                             mpsx_outcome *outcome);
mpsx_status mpsx_cuda_compile_plan(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
mpsx_status mpsx_cuda_launch_plan(mpsx_stream *stream, void *plan, void **work,
                                  mpsx_outcome *outcome);
void mpsx_cuda_free_plan(mpsx_stream *stream, void *plan);
