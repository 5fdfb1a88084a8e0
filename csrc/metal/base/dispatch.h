/* Steps that dispatch a shader: a portable kernel, or a user's own. */
#pragma once

#include "gpu/plan.h"
#include "metal/base/steps.h"

/* It retains nothing, since the command list, the plan and the device keep its objects alive. */
typedef struct {
    mpsx_metal_step step;
    void *pipeline;
    MTLSize groups, threads;
    __unsafe_unretained id<MTLBuffer> buffers[MPSX_MAX_OPERANDS]; /* nil: the fault record */
    NSUInteger offsets[MPSX_MAX_OPERANDS];
    NSUInteger buffer_count;
} mpsx_metal_dispatch;

/* Appends a buffer. */
void mpsx_metal_bind(mpsx_metal_dispatch *step, const mpsx_memory *memory, int64_t offset);
/* Binds each buffer from `first_index` on at its own index, and dispatches. */
void mpsx_metal_encode_dispatch(const mpsx_metal_dispatch *step, NSUInteger first_index,
                                mpsx_metal_encoding *encoding);

/* Makes steps of what the portable kernels' planner emits. */
mpsx_gpu_target mpsx_metal_target(mpsx_metal_plan *plan);
mpsx_status mpsx_metal_plan_portable(mpsx_metal_plan *plan, const mpsx_command *command);

/* Moves the portable kernels' arguments to a buffer, which saves a message for each dispatch. */
mpsx_status mpsx_metal_store_arguments(mpsx_metal_plan *plan);

/* What the portable kernels need, since it is not yet known whether Apple's will take the command.
 */
int64_t mpsx_metal_workspace_bytes(const mpsx_device *device, const mpsx_command *command);
