#include "cuda/base/stream.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A sleep overshoots by 50 us or more, which would show in work shorter than this. */
#define SPIN_SECONDS 4e-3
#define LONGEST_SLEEP_SECONDS 5e-4

/* A blocking stream orders itself with the legacy default stream, where libraries that know nothing
 * of mpsx put their work. */
mpsx_status mpsx_cuda_create_stream(CUstream *stream) {
    return mpsx_cuda_check(mpsx_nvidia.cuStreamCreate(stream, CU_STREAM_DEFAULT),
                           "create a stream");
}

static mpsx_status check_wrapped(const mpsx_cuda_device *device, CUstream stream) {
    if (stream == CU_STREAM_PER_THREAD) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a queue cannot use CUDA's per-thread stream, since "
                                           "that is another stream on each thread");
    }
    CUcontext context = NULL;
    mpsx_nvidia.cuStreamGetCtx(stream, &context);
    if (context != device->context) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%p is not a stream of cuda:%d's primary context",
                         (void *)stream, device->ordinal);
    }
    return MPSX_OK;
}

static mpsx_status connect_stream(mpsx_cuda_stream *stream) {
    MPSX_CUDA_ENTER(stream->device);
    MPSX_TRY(mpsx_cuda_take_block(stream->device, sizeof(mpsx_gpu_fault), &stream->fault));
    return stream->is_wrapped ? check_wrapped(stream->device, stream->handle)
                              : mpsx_cuda_create_stream(&stream->handle);
}

mpsx_status mpsx_cuda_open_stream(mpsx_stream *owner, bool wrap) {
    mpsx_cuda_stream *stream = malloc(sizeof *stream);
    if (!stream) {
        return mpsx_fail_host_memory();
    }
    *stream = (mpsx_cuda_stream){
        .device = mpsx_device_state(owner->device),
        .handle = owner->native,
        .is_wrapped = wrap,
        .spare_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    mpsx_status status = connect_stream(stream);
    if (status != MPSX_OK) {
        mpsx_cuda_return_block(stream->device, stream->fault);
        free(stream);
        return status;
    }
    owner->native = stream->handle;
    owner->state = stream;
    return MPSX_OK;
}

static void destroy_work(mpsx_cuda_work *work) {
    if (work->start) {
        mpsx_nvidia.cuEventDestroy(work->start);
    }
    if (work->end) {
        mpsx_nvidia.cuEventDestroy(work->end);
    }
    if (work->fault) {
        mpsx_nvidia.cuMemFreeHost(work->fault);
    }
    free(work);
}

void mpsx_cuda_close_stream(mpsx_stream *owner) {
    mpsx_cuda_stream *stream = owner->state;
    MPSX_CUDA_ENTER(stream->device);
    while (stream->spare_works) {
        mpsx_cuda_work *work = stream->spare_works;
        stream->spare_works = work->next;
        destroy_work(work);
    }
    if (!stream->is_wrapped) {
        mpsx_nvidia.cuStreamDestroy(stream->handle);
    }
    mpsx_cuda_return_block(stream->device, stream->fault);
    mpsx_cuda_return_block(stream->device, stream->cublas_workspace);
    pthread_mutex_destroy(&stream->spare_lock);
    free(stream);
}

static mpsx_cuda_work *take_work(mpsx_cuda_stream *stream) {
    pthread_mutex_lock(&stream->spare_lock);
    mpsx_cuda_work *work = stream->spare_works;
    if (work) {
        stream->spare_works = work->next;
    }
    pthread_mutex_unlock(&stream->spare_lock);
    return work ? work : calloc(1, sizeof *work);
}

static mpsx_status start_work(mpsx_cuda_stream *stream, mpsx_cuda_work *work) {
    int capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->is_wrapped) {
        MPSX_CUDA_TRY(cuStreamIsCapturing(stream->handle, &capture), "use the queue's stream");
    }
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return mpsx_fail(MPSX_ERROR_MISUSE,
                         "the queue's stream is being captured into a CUDA graph, which would "
                         "outlive this work's memory; compile the commands to a Program instead");
    }
    if (!work->end) {
        MPSX_CUDA_TRY(cuEventCreate(&work->start, CU_EVENT_DEFAULT), "create an event");
        MPSX_CUDA_TRY(cuEventCreate(&work->end, CU_EVENT_DEFAULT), "create an event");
    }
    if (work->may_fault) {
        if (!work->fault) {
            MPSX_CUDA_TRY(cuMemAllocHost((void **)&work->fault, sizeof *work->fault),
                          "allocate page-locked memory");
        }
        MPSX_CUDA_TRY(
            cuMemsetD8Async(stream->fault->address, 0, sizeof *work->fault, stream->handle),
            "start work");
    }
    return mpsx_cuda_check(mpsx_nvidia.cuEventRecord(work->start, stream->handle), "start work");
}

mpsx_status mpsx_cuda_begin_work(mpsx_cuda_stream *stream, bool may_fault,
                                 mpsx_cuda_work **result) {
    mpsx_cuda_work *work = take_work(stream);
    if (!work) {
        return mpsx_fail_host_memory();
    }
    work->may_fault = may_fault;
    work->launch_failure.status = MPSX_OK;
    mpsx_status status = start_work(stream, work);
    if (status != MPSX_OK) {
        destroy_work(work);
        return status;
    }
    *result = work;
    return MPSX_OK;
}

static void record_failure(mpsx_outcome *outcome, mpsx_status status) {
    if (status != MPSX_OK) {
        outcome->status = status;
        snprintf(outcome->message, sizeof outcome->message, "%s", mpsx_last_error());
    }
}

void mpsx_cuda_end_work(mpsx_cuda_stream *stream, mpsx_cuda_work *work, mpsx_status launched) {
    record_failure(&work->launch_failure, launched);
    if (work->may_fault) {
        CUresult copied = mpsx_nvidia.cuMemcpyDtoHAsync(work->fault, stream->fault->address,
                                                        sizeof *work->fault, stream->handle);
        record_failure(&work->launch_failure, mpsx_cuda_check(copied, "end work"));
    }
    CUresult recorded = mpsx_nvidia.cuEventRecord(work->end, stream->handle);
    if (recorded != CUDA_SUCCESS) {
        /* With no event to wait for, the work must be over before its memory is let go. */
        mpsx_nvidia.cuStreamSynchronize(stream->handle);
        record_failure(&work->launch_failure, mpsx_cuda_check(recorded, "end work"));
    }
}

/* Polls, because the driver's own wait can neither time out nor be interrupted. */
static CUresult await_event(CUevent event, double timeout) {
    double start = mpsx_now();
    for (;;) {
        CUresult result = mpsx_nvidia.cuEventQuery(event);
        double waited = mpsx_now() - start;
        if (result != CUDA_ERROR_NOT_READY || waited >= timeout) {
            return result;
        }
        if (waited > SPIN_SECONDS) {
            double seconds = fmin(waited / 64, LONGEST_SLEEP_SECONDS);
            nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
        }
    }
}

bool mpsx_cuda_wait(mpsx_stream *owner, void *awaited, double timeout, mpsx_outcome *outcome) {
    const mpsx_cuda_stream *stream = owner->state;
    const mpsx_cuda_work *work = awaited;
    MPSX_CUDA_ENTER(stream->device);
    CUresult result = await_event(work->end, timeout);
    if (result == CUDA_ERROR_NOT_READY) {
        return false;
    }
    if (result != CUDA_SUCCESS) {
        record_failure(outcome, mpsx_cuda_check(result, "finish work"));
        return true;
    }
    if (work->launch_failure.status != MPSX_OK) {
        *outcome = work->launch_failure;
    } else if (work->may_fault && work->fault->claimed) {
        outcome->status = MPSX_ERROR_INDEX;
        outcome->fault_command = work->fault->command;
        outcome->fault_index = work->fault->index;
    }
    float milliseconds = NAN;
    mpsx_nvidia.cuEventElapsedTime(&milliseconds, work->start, work->end);
    outcome->seconds = milliseconds * 1e-3;
    return true;
}

void mpsx_cuda_free_work(mpsx_stream *owner, void *finished) {
    mpsx_cuda_stream *stream = owner->state;
    mpsx_cuda_work *work = finished;
    pthread_mutex_lock(&stream->spare_lock);
    work->next = stream->spare_works;
    stream->spare_works = work;
    pthread_mutex_unlock(&stream->spare_lock);
}

static mpsx_status wait_on_host(CUevent event) {
    CUresult result;
    while ((result = await_event(event, MPSX_SECONDS_BETWEEN_HOOKS)) == CUDA_ERROR_NOT_READY) {
        if (mpsx_wait_is_interrupted()) {
            return mpsx_fail(MPSX_ERROR_INTERRUPTED, "the wait was interrupted; the work goes on");
        }
    }
    return mpsx_cuda_check(result, "finish work");
}

/* For the legacy stream, the query itself fails while a blocking stream is being captured. */
static bool is_under_capture(CUstream stream) {
    int capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = mpsx_nvidia.cuStreamIsCapturing(stream, &capture);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

mpsx_status mpsx_cuda_order_after(mpsx_stream *owner, void *work, void *native) {
    const mpsx_cuda_stream *stream = owner->state;
    MPSX_CUDA_ENTER(stream->device);
    CUevent end = ((mpsx_cuda_work *)work)->end;
    /* Waiting for an event from outside a capture would spoil it. */
    if (is_under_capture(native)) {
        return wait_on_host(end);
    }
    CUresult result = mpsx_nvidia.cuStreamWaitEvent(native, end, 0);
    return mpsx_cuda_check(result, "order the consumer's stream");
}

/* A lender orders its work before the legacy stream, which a capture must not touch. */
mpsx_status mpsx_cuda_order_after_lenders(mpsx_device *owner, void *native) {
    const mpsx_cuda_device *device = mpsx_device_state(owner);
    MPSX_CUDA_ENTER(device);
    if (is_under_capture(native) || is_under_capture(NULL)) {
        return MPSX_OK;
    }
    CUevent lent;
    MPSX_CUDA_TRY(cuEventCreate(&lent, CU_EVENT_DEFAULT), "create an event");
    CUresult result = mpsx_nvidia.cuEventRecord(lent, NULL);
    if (result == CUDA_SUCCESS) {
        result = mpsx_nvidia.cuStreamWaitEvent(native, lent, 0);
    }
    mpsx_nvidia.cuEventDestroy(lent);
    return mpsx_cuda_check(result, "order the consumer's stream");
}
