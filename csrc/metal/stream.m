#include "metal/stream.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/base/dispatch.h"

typedef struct work {
    struct work *next_spare;
    id<MTLBuffer> fault_buffer; /* made for the first plan that may fault, and then kept */
    mpsx_gpu_fault *fault;
    mpsx_metal_plan *own_plan;           /* of a one-shot submit */
    id<MTLCommandBuffer> callers_buffer; /* where it is not one of our own */
    bool ended;
    mpsx_outcome outcome;
} work;

typedef struct {
    id<MTLCommandQueue> queue;
    id<MTLFence> fence;
    pthread_mutex_t lock; /* over the spares, and over whether and how each work ended */
    pthread_cond_t some_work_ended;
    work *spares;
    int32_t spare_count;
} stream_state;

static mpsx_status adopt_queue(id native, id<MTLDevice> gpu, id<MTLCommandQueue> __strong *queue) {
    /* Not -commandBuffer, which an MPSCommandBuffer has too. */
    if (![native respondsToSelector:@selector(commandBufferWithUnretainedReferences)]) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the native queue is not an MTLCommandQueue");
    }
    *queue = native;
    if ((*queue).device != gpu) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the MTLCommandQueue belongs to another MTLDevice");
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_open_stream(mpsx_stream *stream, bool wrap) {
    const mpsx_metal_device *device = mpsx_device_state(stream->device);
    @autoreleasepool {
        id<MTLCommandQueue> queue;
        if (wrap) {
            MPSX_TRY(adopt_queue((__bridge id)stream->native, device->gpu, &queue));
        } else {
            queue = [device->gpu newCommandQueue];
        }
        id<MTLFence> fence = [device->gpu newFence];
        if (queue == nil || fence == nil) {
            return mpsx_fail(MPSX_ERROR_DEVICE, "Metal could not make a command queue");
        }
        stream_state *state = calloc(1, sizeof *state);
        if (state == NULL) {
            return mpsx_fail_host_memory();
        }
        state->queue = queue;
        state->fence = fence;
        pthread_mutex_init(&state->lock, NULL);
        pthread_cond_init(&state->some_work_ended, NULL);
        stream->native = (__bridge void *)queue;
        stream->state = state;
        return MPSX_OK;
    }
}

static void destroy_work(work *item) {
    @autoreleasepool {
        item->fault_buffer = nil;
    }
    free(item);
}

void mpsx_metal_close_stream(mpsx_stream *stream) {
    stream_state *state = stream->state;
    while (state->spares != NULL) {
        work *spare = state->spares;
        state->spares = spare->next_spare;
        destroy_work(spare);
    }
    @autoreleasepool {
        state->fence = nil;
        state->queue = nil;
    }
    pthread_cond_destroy(&state->some_work_ended);
    pthread_mutex_destroy(&state->lock);
    free(state);
}

static work *new_work(stream_state *state) {
    pthread_mutex_lock(&state->lock);
    work *item = state->spares;
    if (item != NULL) {
        state->spares = item->next_spare;
        state->spare_count--;
        item->ended = false;
        item->outcome = (mpsx_outcome){0};
    }
    pthread_mutex_unlock(&state->lock);
    return item != NULL ? item : calloc(1, sizeof *item);
}

void mpsx_metal_free_work(mpsx_stream *stream, void *opaque) {
    stream_state *state = stream->state;
    work *item = opaque;
    if (item->own_plan != NULL) {
        mpsx_metal_free_plan(stream, item->own_plan);
        item->own_plan = NULL;
    }
    @autoreleasepool {
        item->callers_buffer = nil;
    }
    pthread_mutex_lock(&state->lock);
    bool is_kept = state->spare_count < MPSX_MAX_IN_FLIGHT;
    if (is_kept) {
        item->next_spare = state->spares;
        state->spares = item;
        state->spare_count++;
    }
    pthread_mutex_unlock(&state->lock);
    if (!is_kept) {
        destroy_work(item);
    }
}

static mpsx_status status_of(NSError *error) {
    switch (error.code) {
    case MTLCommandBufferErrorOutOfMemory:
        return MPSX_ERROR_MEMORY;
    case MTLCommandBufferErrorAccessRevoked:
        return MPSX_ERROR_DEVICE_LOST;
    default:
        return MPSX_ERROR_DEVICE;
    }
}

/* On one of Metal's threads. */
static void finish(stream_state *state, work *item, id<MTLCommandBuffer> buffer) {
    mpsx_outcome outcome = item->outcome;
    @autoreleasepool {
        outcome.seconds = fmax(buffer.GPUEndTime - buffer.GPUStartTime, 0);
        if (buffer.status != MTLCommandBufferStatusCompleted) {
            NSError *error = buffer.error;
            outcome.status = status_of(error);
            snprintf(outcome.message, sizeof outcome.message, "the Metal command buffer failed: %s",
                     mpsx_metal_error_text(error));
        } else if (item->fault != NULL && item->fault->claimed) {
            outcome.status = MPSX_ERROR_INDEX;
            outcome.fault_command = item->fault->command;
            outcome.fault_index = item->fault->index;
        }
    }
    pthread_mutex_lock(&state->lock);
    item->outcome = outcome;
    item->ended = true;
    pthread_cond_broadcast(&state->some_work_ended);
    pthread_mutex_unlock(&state->lock);
}

static mpsx_status clear_fault(const mpsx_metal_plan *plan, work *item) {
    if (plan->may_fault && item->fault == NULL) {
        item->fault_buffer = [plan->device->gpu newBufferWithLength:sizeof *item->fault
                                                            options:MTLResourceStorageModeShared];
        if (item->fault_buffer == nil) {
            return mpsx_fail(MPSX_ERROR_MEMORY, "Metal could not allocate a fault record");
        }
        item->fault = item->fault_buffer.contents;
    }
    if (item->fault != NULL) {
        *item->fault = (mpsx_gpu_fault){0};
    }
    return MPSX_OK;
}

static mpsx_status encode(stream_state *state, mpsx_metal_part steps, id<MTLCommandBuffer> buffer,
                          const work *item) {
    mpsx_metal_encoding encoding = {
        .buffer = buffer, .fence = state->fence, .fault = item->fault_buffer};
    return mpsx_metal_encode(steps, &encoding);
}

static void finish_with(id<MTLCommandBuffer> buffer, stream_state *state, work *item) {
    [buffer addCompletedHandler:^(id<MTLCommandBuffer> completed) {
        finish(state, item, completed);
    }];
}

static mpsx_status commit(stream_state *state, mpsx_metal_part steps, work *item) {
    id<MTLCommandBuffer> buffer = [state->queue commandBuffer];
    if (buffer == nil) {
        return mpsx_fail(MPSX_ERROR_DEVICE, "Metal could not make a command buffer");
    }
    MPSX_TRY(encode(state, steps, buffer, item));
    finish_with(buffer, state, item);
    [buffer commit];
    return MPSX_OK;
}

static mpsx_status join(stream_state *state, mpsx_metal_part steps, id native, work *item) {
    /* An MPSCommandBuffer would let MPS commit it, and moves on to another root when it is. */
    id<MTLCommandBuffer> buffer = [native respondsToSelector:@selector(rootCommandBuffer)]
                                      ? [(MPSCommandBuffer *)native rootCommandBuffer]
                                      : native;
    if (![buffer respondsToSelector:@selector(addCompletedHandler:)]) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the handle is not an MTLCommandBuffer");
    }
    if (buffer.commandQueue != state->queue) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "the MTLCommandBuffer is not of the queue that the Program was made on");
    }
    if (buffer.status >= MTLCommandBufferStatusCommitted) {
        return mpsx_fail(MPSX_ERROR_MISUSE, "the MTLCommandBuffer has already been committed");
    }
    /* What has been encoded cannot be taken back and needs its memory, so the wait reports this. */
    item->outcome.status = encode(state, steps, buffer, item);
    if (item->outcome.status != MPSX_OK) {
        snprintf(item->outcome.message, sizeof item->outcome.message, "%s", mpsx_last_error());
    }
    item->callers_buffer = buffer;
    finish_with(buffer, state, item);
    return MPSX_OK;
}

mpsx_status mpsx_metal_start(mpsx_stream *stream, mpsx_metal_part steps, void *native,
                             void **result) {
    work *item = new_work(stream->state);
    if (item == NULL) {
        return mpsx_fail_host_memory();
    }
    mpsx_status status;
    @autoreleasepool {
        status = clear_fault(steps.plan, item);
        if (status == MPSX_OK) {
            status = native != NULL ? join(stream->state, steps, (__bridge id)native, item)
                                    : commit(stream->state, steps, item);
        }
    }
    if (status != MPSX_OK) {
        mpsx_metal_free_work(stream, item);
        return status;
    }
    *result = item;
    return MPSX_OK;
}

static mpsx_metal_part whole_plan(const mpsx_metal_plan *plan) {
    return (mpsx_metal_part){.plan = plan, .first = plan->steps};
}

mpsx_status mpsx_metal_launch(mpsx_stream *stream, void *plan, void **result,
                              mpsx_outcome *outcome) {
    (void)outcome;
    return mpsx_metal_start(stream, whole_plan(plan), NULL, result);
}

mpsx_status mpsx_metal_launch_into(mpsx_stream *stream, void *plan, void *native, void **result) {
    return mpsx_metal_start(stream, whole_plan(plan), native, result);
}

bool mpsx_metal_is_committed(mpsx_stream *stream, void *opaque) {
    (void)stream;
    const work *item = opaque;
    @autoreleasepool {
        return item->callers_buffer.status >= MTLCommandBufferStatusCommitted;
    }
}

mpsx_status mpsx_metal_submit(mpsx_stream *stream, const mpsx_command_list *list, void **result,
                              mpsx_outcome *outcome) {
    void *plan;
    MPSX_TRY(mpsx_metal_compile(stream, list, &plan));
    mpsx_status status = mpsx_metal_launch(stream, plan, result, outcome);
    if (status != MPSX_OK) {
        mpsx_metal_free_plan(stream, plan);
        return status;
    }
    ((work *)*result)->own_plan = plan;
    return MPSX_OK;
}

bool mpsx_metal_wait(mpsx_stream *stream, void *opaque, double timeout, mpsx_outcome *outcome) {
    stream_state *state = stream->state;
    const work *item = opaque;
    pthread_mutex_lock(&state->lock);
    if (!item->ended && timeout > 0) {
        struct timespec deadline = mpsx_deadline_after(timeout);
        while (!item->ended &&
               pthread_cond_timedwait(&state->some_work_ended, &state->lock, &deadline) == 0) {
        }
    }
    bool ended = item->ended;
    if (ended) {
        *outcome = item->outcome;
    }
    pthread_mutex_unlock(&state->lock);
    return ended;
}
