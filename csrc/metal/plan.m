/* Makes plans, choosing Apple's kernel or a portable one for each command, and encodes them. */
#include <stdlib.h>

#include "metal/apple.h"
#include "metal/custom.h"
#include "metal/dispatch.h"

_Static_assert(MPSX_METAL_SCRATCH_SLOTS >= MPSX_METAL_MAX_SOURCES + 2,
               "there are slots for the workspace, each source and the result");

typedef struct mpsx_metal_scratch {
    struct mpsx_metal_scratch *next;
    mpsx_memory *memory;
} scratch;

pthread_mutex_t mpsx_metal_mps_lock = PTHREAD_MUTEX_INITIALIZER;

static mpsx_status fail_with_exception(NSException *exception) {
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

static void drop_steps_from(mpsx_metal_plan *plan, mpsx_metal_step **link) {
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

/* Earlier steps keep the memory that a slot outgrows. Growing by half at least bounds its sum. */
static mpsx_status fill_slot(mpsx_metal_plan *plan, int32_t slot, int64_t bytes) {
    int64_t held = plan->slots[slot] != NULL ? plan->slots[slot]->size : 0;
    if (bytes <= held) {
        return MPSX_OK;
    }
    scratch *entry = calloc(1, sizeof *entry);
    if (entry == NULL) {
        return mpsx_fail_host_memory();
    }
    int64_t size = mpsx_max(bytes, mpsx_min(held + held / 2, plan->device->max_buffer_bytes / 2));
    mpsx_status status = mpsx_memory_allocate(plan->owner, size, false, &entry->memory);
    if (status != MPSX_OK) {
        free(entry);
        return status;
    }
    entry->next = plan->scratch;
    plan->scratch = entry;
    plan->slots[slot] = entry->memory;
    return MPSX_OK;
}

mpsx_status mpsx_metal_reserve_workspace(mpsx_metal_plan *plan, int64_t bytes) {
    return fill_slot(plan, 0, bytes);
}

mpsx_status mpsx_metal_take_scratch(mpsx_metal_plan *plan, int64_t bytes, mpsx_memory **memory) {
    int32_t slot = ++plan->slots_taken;
    MPSX_TRY(fill_slot(plan, slot, bytes));
    *memory = plan->slots[slot];
    return MPSX_OK;
}

typedef mpsx_status apple_planner(mpsx_metal_plan *plan, const mpsx_command *command);

static apple_planner *apple_planner_for(const mpsx_command *command) {
    if (@available(macOS 15, *)) {
        switch (command->op) {
        case MPSX_OP_COPY:
            return mpsx_metal_plan_identity;
        case MPSX_OP_SLICE:
            return mpsx_metal_plan_slice;
        case MPSX_OP_SLICE_GRADIENT:
            return mpsx_metal_plan_slice_gradient;
        case MPSX_OP_MATMUL:
            return command->matmul.b_codebook != NULL ? mpsx_metal_plan_quantized_matmul
                                                      : mpsx_metal_plan_matmul;
        case MPSX_OP_DEQUANTIZE:
            return mpsx_metal_plan_dequantize;
        case MPSX_OP_GATHER:
            return mpsx_metal_plan_gather;
        case MPSX_OP_GATHER_GRADIENT:
            return mpsx_metal_plan_gather_gradient;
        case MPSX_OP_PAD:
            return mpsx_metal_plan_pad;
        default:
            break;
        }
    }
    return NULL;
}

static mpsx_status try_apple(mpsx_metal_plan *plan, const mpsx_command *command) {
    apple_planner *planner = apple_planner_for(command);
    if (planner == NULL || plan->device->routes.route == MPSX_METAL_PORTABLE) {
        return MPSX_METAL_DECLINED;
    }
    plan->slots_taken = 0;
    pthread_mutex_lock(&mpsx_metal_mps_lock);
    @try {
        return planner(plan, command);
    } @finally {
        pthread_mutex_unlock(&mpsx_metal_mps_lock);
    }
}

static mpsx_status plan_command(mpsx_metal_plan *plan, const mpsx_command *command) {
    if (command->op == MPSX_OP_CUSTOM) {
        return mpsx_metal_plan_custom(plan, &command->custom);
    }
    mpsx_metal_step **first = plan->last_link;
    mpsx_status status = try_apple(plan, command);
    if (status != MPSX_METAL_DECLINED) {
        plan->uses_mps = true;
        return status;
    }
    drop_steps_from(plan, first);
    return mpsx_metal_plan_portable(plan, command);
}

static mpsx_status plan_list(mpsx_metal_plan *plan, const mpsx_command_list *list) {
    @try {
        for (plan->command = 0; plan->command < list->count; plan->command++) {
            MPSX_TRY(plan_command(plan, &list->commands[plan->command]));
        }
    } @catch (NSException *exception) {
        return fail_with_exception(exception);
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_compile(mpsx_stream *stream, const mpsx_command_list *list, void **result) {
    mpsx_metal_plan *plan = calloc(1, sizeof *plan);
    if (plan == NULL) {
        return mpsx_fail_host_memory();
    }
    plan->owner = stream->device;
    plan->device = mpsx_device_state(stream->device);
    plan->command_count = list->count;
    plan->last_link = &plan->steps;
    mpsx_status status;
    @autoreleasepool {
        status = plan_list(plan, list);
    }
    if (status != MPSX_OK) {
        mpsx_metal_free_plan(stream, plan);
        return status;
    }
    *result = plan;
    return MPSX_OK;
}

void mpsx_metal_free_plan(mpsx_stream *stream, void *opaque) {
    (void)stream;
    mpsx_metal_plan *plan = opaque;
    @autoreleasepool {
        drop_steps_from(plan, &plan->steps);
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
static mpsx_status open_encoder(mpsx_metal_encoding *encoding) {
    if (encoding->encoder == nil) {
        encoding->encoder = [encoding->buffer computeCommandEncoder];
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
    MPSX_TRY(open_encoder(encoding));
    for (const mpsx_metal_step *step = steps.first; step != steps.end; step = step->next) {
        if (step->kind->needs_own_encoder) {
            end_encoder(encoding);
        } else {
            MPSX_TRY(open_encoder(encoding));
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
        status = fail_with_exception(exception);
    }
    if (steps.plan->uses_mps) {
        pthread_mutex_unlock(&mpsx_metal_mps_lock);
    }
    end_encoder(encoding);
    return status;
}
