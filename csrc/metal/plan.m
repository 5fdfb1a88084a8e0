/* Makes plans, choosing Apple's kernel or a portable one for each command. */
#include <stdlib.h>

#include "core/array/overlap.h"
#include "metal/apple/apple.h"
#include "metal/base/dispatch.h"
#include "metal/base/schedule.h"
#include "metal/ops/custom.h"

_Static_assert(MPSX_METAL_SCRATCH_SLOTS >= MPSX_METAL_MAX_SOURCES + 1,
               "there are slots for each source and the result");

typedef mpsx_status apple_planner(mpsx_metal_plan *plan, const mpsx_command *command);

static apple_planner *apple_planner_for(const mpsx_command *command) {
    if (@available(macOS 15, *)) {
        switch (command->op) {
        case MPSX_OP_COPY:
            return mpsx_metal_plan_copy;
        case MPSX_OP_SLICE:
            return mpsx_metal_plan_slice;
        case MPSX_OP_SLICE_GRADIENT:
            return mpsx_metal_plan_slice_gradient;
        case MPSX_OP_MATMUL:
            return mpsx_metal_plan_matmul;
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
    mpsx_metal_drop_steps_from(plan, first);
    return mpsx_metal_plan_portable(plan, command);
}

/* A source in place may be another loan of the result's bytes. Kernels read it through the result's
 * buffer, so its offset must count from there. */
static void join_in_place_loans(mpsx_command *command) {
    for (int32_t i = 0; i < command->operand_count; i++) {
        const mpsx_view *result = command->operands[i];
        for (int32_t j = 0; mpsx_writes_operand(command, i) && j < command->operand_count; j++) {
            mpsx_view *source = command->operands[j];
            if (source->memory != result->memory && mpsx_views_coincide(source, result)) {
                source->memory = result->memory;
                source->offset = result->offset;
            }
        }
    }
}

static mpsx_status plan_list(mpsx_metal_plan *plan, const mpsx_command_list *list) {
    @try {
        for (plan->command = 0; plan->command < list->count; plan->command++) {
            join_in_place_loans(list->commands[plan->command]);
            MPSX_TRY(plan_command(plan, list->commands[plan->command]));
        }
    } @catch (NSException *exception) {
        return mpsx_metal_fail_with_exception(exception);
    }
    return mpsx_metal_schedule(plan, list);
}

mpsx_status mpsx_metal_make_plan(mpsx_stream *stream, const mpsx_command_list *list,
                                 void **result) {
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

mpsx_status mpsx_metal_compile(mpsx_stream *stream, const mpsx_command_list *list, void **result) {
    void *plan;
    MPSX_TRY(mpsx_metal_make_plan(stream, list, &plan));
    mpsx_status status = mpsx_metal_store_arguments(plan);
    if (status != MPSX_OK) {
        mpsx_metal_free_plan(stream, plan);
        return status;
    }
    *result = plan;
    return MPSX_OK;
}
