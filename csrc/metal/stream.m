#include "metal/stream.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/base/dispatch.h"

/* A leading buffer is one that is not the last of its work. The core limits the number of works,
 * and this limits the rest, which leaves the caller 16 of a queue's 64 places. */
#define MAX_LEADING_BUFFERS 16

typedef struct work {
    struct work *next_spare;
    id<MTLBuffer> fault_buffer; /* made for the first plan that may fault, and then kept */
    mpsx_gpu_fault *fault;
    mpsx_metal_plan *own_plan;           /* of a plain commit */
    id<MTLCommandBuffer> callers_buffer; /* if it was encoded into one */
    /* Its command buffers that have not finished, and 1 more until all have been made. */
    int32_t unfinished;
    double busy_until; /* the GPU's time when the last of them finished */
    mpsx_outcome outcome;
} work;

typedef struct {
    id<MTLCommandQueue> queue;
    id<MTLFence> fence;
    pthread_mutex_t lock; /* guards what follows, and each work's progress and outcome */
    pthread_cond_t some_buffer_finished;
    int32_t leading_buffers; /* unfinished */
    work *spares;
    int32_t spare_count;
} stream_state;

static mpsx_status adopt_queue(id native, id<MTLDevice> gpu, id<MTLCommandQueue> __strong *queue) {
    /* Asking for -commandBuffer would also let an MPSCommandBuffer through. */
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
        pthread_cond_init(&state->some_buffer_finished, NULL);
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
    pthread_cond_destroy(&state->some_buffer_finished);
    pthread_mutex_destroy(&state->lock);
    free(state);
}

static work *new_work(stream_state *state) {
    pthread_mutex_lock(&state->lock);
    work *item = state->spares;
    if (item != NULL) {
        state->spares = item->next_spare;
        state->spare_count--;
        item->busy_until = 0;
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

/* No public code stands for the kills that keep the display alive, so they are told by their text.
 */
static bool took_too_long(NSError *error) {
    const char *text = mpsx_metal_error_text(error);
    return error.code == MTLCommandBufferErrorTimeout ||
           strstr(text, "Impacting Interactivity") != NULL || strstr(text, "GPU Hang") != NULL;
}

static void describe_failure(NSError *error, mpsx_outcome *outcome) {
    outcome->status = error.code == MTLCommandBufferErrorOutOfMemory     ? MPSX_ERROR_MEMORY
                      : error.code == MTLCommandBufferErrorAccessRevoked ? MPSX_ERROR_DEVICE_LOST
                                                                         : MPSX_ERROR_DEVICE;
    const char *cause = took_too_long(error)
                            ? "macOS stopped work that held the GPU too long; encode less at once, "
                              "or set MPSX_METAL_BUFFER_WORK lower, such as to 1e9"
                            : "the Metal command buffer failed";
    snprintf(outcome->message, sizeof outcome->message, "%s: %s", cause,
             mpsx_metal_error_text(error));
}

/* Caller holds the lock. The work ends with the last call, and may be freed once the lock is. */
static void count_down(stream_state *state, work *item, const mpsx_outcome *failure) {
    mpsx_outcome *outcome = &item->outcome;
    if (outcome->status == MPSX_OK && failure->status != MPSX_OK) {
        outcome->status = failure->status;
        memcpy(outcome->message, failure->message, sizeof outcome->message);
    }
    item->unfinished--;
    if (item->unfinished == 0 && outcome->status == MPSX_OK && item->fault != NULL &&
        item->fault->claimed) {
        outcome->status = MPSX_ERROR_INDEX;
        outcome->fault_command = item->fault->command;
        outcome->fault_index = item->fault->index;
    }
    pthread_cond_broadcast(&state->some_buffer_finished);
}

/* On one of Metal's threads. */
static void finish(stream_state *state, work *item, id<MTLCommandBuffer> buffer, bool is_leading) {
    mpsx_outcome failure = {0};
    double start, end;
    @autoreleasepool {
        start = buffer.GPUStartTime;
        end = buffer.GPUEndTime;
        if (buffer.status != MTLCommandBufferStatusCompleted) {
            describe_failure(buffer.error, &failure);
        }
    }
    pthread_mutex_lock(&state->lock);
    /* A buffer may start before the one ahead of it ends. That time counts once. */
    item->outcome.seconds += fmax(end - fmax(start, item->busy_until), 0);
    item->busy_until = fmax(item->busy_until, end);
    state->leading_buffers -= is_leading;
    count_down(state, item, &failure);
    pthread_mutex_unlock(&state->lock);
}

/* Says that the work gets no more command buffers. What has been encoded cannot be taken back and
 * needs its memory, so a `status` that is a failure is left for the wait to report. */
static void end_encoding(stream_state *state, work *item, mpsx_status status) {
    mpsx_outcome failure = {.status = status};
    if (status != MPSX_OK) {
        snprintf(failure.message, sizeof failure.message, "%s", mpsx_last_error());
    }
    pthread_mutex_lock(&state->lock);
    count_down(state, item, &failure);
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

static void finish_with(id<MTLCommandBuffer> buffer, stream_state *state, work *item,
                        bool is_leading) {
    pthread_mutex_lock(&state->lock);
    item->unfinished++;
    state->leading_buffers += is_leading;
    pthread_mutex_unlock(&state->lock);
    [buffer addCompletedHandler:^(id<MTLCommandBuffer> completed) {
        finish(state, item, completed, is_leading);
    }];
}

static mpsx_status commit_buffer(stream_state *state, mpsx_metal_part steps, work *item,
                                 bool is_leading) {
    @autoreleasepool {
        id<MTLCommandBuffer> buffer = [state->queue commandBuffer];
        if (buffer == nil) {
            return mpsx_fail(MPSX_ERROR_DEVICE, "Metal could not make a command buffer");
        }
        MPSX_TRY(encode(state, steps, buffer, item));
        finish_with(buffer, state, item, is_leading);
        [buffer commit];
        return MPSX_OK;
    }
}

/* Waits until the queue may have another buffer. False if the work has failed, and gets no more. */
static bool wait_for_room(stream_state *state, const work *item, bool is_leading) {
    pthread_mutex_lock(&state->lock);
    while (is_leading && state->leading_buffers == MAX_LEADING_BUFFERS) {
        pthread_cond_wait(&state->some_buffer_finished, &state->lock);
    }
    bool is_sound = item->outcome.status == MPSX_OK;
    pthread_mutex_unlock(&state->lock);
    return is_sound;
}

static mpsx_status commit(stream_state *state, mpsx_metal_part steps, work *item) {
    mpsx_metal_part part = {.plan = steps.plan, .end = steps.first};
    mpsx_status status = MPSX_OK;
    do {
        part.first = part.end;
        while (part.end != steps.end && (part.end == part.first || !part.end->starts_buffer)) {
            part.end = part.end->next;
        }
        bool is_leading = part.end != steps.end;
        if (!wait_for_room(state, item, is_leading)) {
            break;
        }
        status = commit_buffer(state, part, item, is_leading);
        if (status != MPSX_OK && part.first == steps.first) {
            return status;
        }
    } while (status == MPSX_OK && part.end != steps.end);
    end_encoding(state, item, status);
    return MPSX_OK;
}

static mpsx_status join(stream_state *state, mpsx_metal_part steps, id native, work *item) {
    /* MPS may commit an MPSCommandBuffer, which then has a new root. So we hold the root. */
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
    mpsx_status status = encode(state, steps, buffer, item);
    item->callers_buffer = buffer;
    finish_with(buffer, state, item, false);
    end_encoding(state, item, status);
    return MPSX_OK;
}

mpsx_status mpsx_metal_start(mpsx_stream *stream, mpsx_metal_part steps, void *native,
                             void **result) {
    work *item = new_work(stream->state);
    if (item == NULL) {
        return mpsx_fail_host_memory();
    }
    item->unfinished = 1;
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
    MPSX_TRY(mpsx_metal_make_plan(stream, list, &plan));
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
    if (item->unfinished > 0 && timeout > 0) {
        struct timespec deadline = mpsx_deadline_after(timeout);
        while (item->unfinished > 0 &&
               pthread_cond_timedwait(&state->some_buffer_finished, &state->lock, &deadline) == 0) {
        }
    }
    bool ended = item->unfinished == 0;
    if (ended) {
        *outcome = item->outcome;
    }
    pthread_mutex_unlock(&state->lock);
    return ended;
}
