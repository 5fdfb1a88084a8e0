#include "metal/base/steps.h"

#include <stdlib.h>

typedef struct mpsx_metal_scratch {
    struct mpsx_metal_scratch *next;
    mpsx_memory *memory;
} scratch;

pthread_mutex_t mpsx_metal_mps_lock = PTHREAD_MUTEX_INITIALIZER;

mpsx_status mpsx_metal_fail_with_exception(NSException *exception) {
    return mpsx_fail(MPSX_ERROR_DEVICE, "Metal raised an exception: %s",
                     exception.reason.UTF8String ?: "it gave no reason");
}

void *mpsx_metal_add_step(mpsx_metal_plan *plan, const mpsx_metal_step_kind *kind, size_t size) {
    mpsx_metal_step *step = calloc(1, size);
    if (step != NULL) {
        step->kind = kind;
        step->command = plan->command;
        *plan->last_link = step;
        plan->last_link = &step->next;
    }
    return step;
}

void mpsx_metal_drop_steps_from(mpsx_metal_plan *plan, mpsx_metal_step **link) {
    while (*link != NULL) {
        mpsx_metal_step *step = *link;
        *link = step->next;
        if (step->kind->clear != NULL) {
            step->kind->clear(step);
        }
        free(step);
    }
    plan->last_link = link;
}

mpsx_status mpsx_metal_add_memory(mpsx_metal_plan *plan, int64_t bytes, mpsx_memory **memory) {
    scratch *entry = calloc(1, sizeof *entry);
    if (entry == NULL) {
        return mpsx_fail_host_memory();
    }
    mpsx_status status = mpsx_memory_allocate(plan->owner, bytes, false, &entry->memory);
    if (status != MPSX_OK) {
        free(entry);
        return status;
    }
    entry->next = plan->scratch;
    plan->scratch = entry;
    *memory = entry->memory;
    return MPSX_OK;
}

/* When a slot's memory is too small, earlier steps keep it and the slot gets more. It grows by at
 * least half, so the total stays within a few times the largest. */
mpsx_status mpsx_metal_take_scratch(mpsx_metal_plan *plan, int64_t bytes, mpsx_memory **memory) {
    mpsx_memory **slot = &plan->slots[plan->slots_taken++];
    int64_t held = *slot != NULL ? (*slot)->size : 0;
    if (bytes > held) {
        int64_t grown = mpsx_min(held + held / 2, plan->device->max_buffer_bytes / 2);
        MPSX_TRY(mpsx_metal_add_memory(plan, mpsx_max(bytes, grown), slot));
    }
    *memory = *slot;
    return MPSX_OK;
}

void mpsx_metal_free_plan(mpsx_stream *stream, void *opaque) {
    (void)stream;
    mpsx_metal_plan *plan = opaque;
    @autoreleasepool {
        mpsx_metal_drop_steps_from(plan, &plan->steps);
    }
    while (plan->scratch != NULL) {
        scratch *entry = plan->scratch;
        plan->scratch = entry->next;
        mpsx_memory_release(entry->memory);
        free(entry);
    }
    free(plan);
}

/* Metal orders encoders by the buffer objects that they use, and two of those may wrap the same
 * pages. So each encoder of a queue waits on a fence for the one before it. */
static mpsx_status open_encoder(const mpsx_metal_plan *plan, mpsx_metal_encoding *encoding) {
    if (encoding->encoder == nil) {
        encoding->encoder = [encoding->buffer
            computeCommandEncoderWithDispatchType:plan->is_concurrent ? MTLDispatchTypeConcurrent
                                                                      : MTLDispatchTypeSerial];
        if (encoding->encoder == nil) {
            return mpsx_fail(MPSX_ERROR_DEVICE, "Metal could not make a command encoder");
        }
        encoding->pipeline = NULL;
        [encoding->encoder waitForFence:encoding->fence];
    }
    return MPSX_OK;
}

static void end_encoder(mpsx_metal_encoding *encoding) {
    [encoding->encoder updateFence:encoding->fence];
    [encoding->encoder endEncoding];
    encoding->encoder = nil;
}

static mpsx_status encode_steps(mpsx_metal_part steps, mpsx_metal_encoding *encoding) {
    MPSX_TRY(open_encoder(steps.plan, encoding));
    for (const mpsx_metal_step *step = steps.first; step != steps.end; step = step->next) {
        if (step->kind->needs_own_encoder) {
            end_encoder(encoding);
        } else {
            MPSX_TRY(open_encoder(steps.plan, encoding));
        }
        if (steps.plan->is_concurrent && step->follows_barrier && step != steps.first) {
            [encoding->encoder memoryBarrierWithScope:MTLBarrierScopeBuffers];
        }
        step->kind->encode(step, encoding);
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_encode(mpsx_metal_part steps, mpsx_metal_encoding *encoding) {
    if (steps.plan->uses_mps) {
        pthread_mutex_lock(&mpsx_metal_mps_lock);
    }
    mpsx_status status;
    @try {
        status = encode_steps(steps, encoding);
    } @catch (NSException *exception) {
        status = mpsx_metal_fail_with_exception(exception);
    }
    if (steps.plan->uses_mps) {
        pthread_mutex_unlock(&mpsx_metal_mps_lock);
    }
    end_encoder(encoding);
    return status;
}
