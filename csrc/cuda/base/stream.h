/* Queues, and the work that is in flight on them. */
#pragma once

#include "cuda/base/memory.h"
#include "gpu/base/dispatch.h"

typedef struct mpsx_cuda_work {
    CUevent start, end;
    mpsx_gpu_fault *fault; /* page-locked host memory, made when first needed */
    bool may_fault;
    mpsx_outcome launch_failure;
    struct mpsx_cuda_work *next; /* while it is spare */
} mpsx_cuda_work;

typedef struct {
    mpsx_cuda_device *device;
    CUstream handle;
    bool is_wrapped;
    /* Works run one after another, so they share these. Each copies its fault out as it ends. */
    mpsx_cuda_block *fault, *cublas_workspace;
    pthread_mutex_t spare_lock;
    mpsx_cuda_work *spare_works;
} mpsx_cuda_stream;

mpsx_status mpsx_cuda_create_stream(CUstream *stream);

/* With the context current, bracket the launches of one work. Once it has begun, a failure of the
 * launches, given as `launched`, goes into its outcome. */
mpsx_status mpsx_cuda_begin_work(mpsx_cuda_stream *stream, bool may_fault, mpsx_cuda_work **work);
void mpsx_cuda_end_work(mpsx_cuda_stream *stream, mpsx_cuda_work *work, mpsx_status launched);

mpsx_status mpsx_cuda_open_stream(mpsx_stream *stream, bool wrap);
void mpsx_cuda_close_stream(mpsx_stream *stream);
bool mpsx_cuda_wait(mpsx_stream *stream, void *work, double timeout, mpsx_outcome *outcome);
void mpsx_cuda_free_work(mpsx_stream *stream, void *work);
mpsx_status mpsx_cuda_order_after(mpsx_stream *stream, void *work, void *native);
mpsx_status mpsx_cuda_order_after_lenders(mpsx_device *device, void *native);
