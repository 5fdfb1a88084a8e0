/* Steps that dispatch a pipeline state, and those of the portable kernels. */
#pragma once

#include "gpu/plan.h"
#include "metal/base/steps.h"

/* The command list, the plan and the device outlive the step, and hold all that it points to. */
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
/* The buffers take successive indices from `first_index`. */
void mpsx_metal_encode_dispatch(const mpsx_metal_dispatch *step, NSUInteger first_index,
                                mpsx_metal_encoding *encoding);

/* Makes steps of what the portable kernels' planner emits. */
mpsx_gpu_target mpsx_metal_target(mpsx_metal_plan *plan);
mpsx_status mpsx_metal_plan_portable(mpsx_metal_plan *plan, const mpsx_command *command);

/* That of the portable kernels, since Apple's may yet decline the command. */
int64_t mpsx_metal_workspace_bytes(const mpsx_device *device, const mpsx_command *command);
