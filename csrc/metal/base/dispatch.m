#include "metal/base/dispatch.h"

#include <string.h>

#include "metal/base/memory.h"
#include "metal/base/pipeline.h"

/* Metal does not tell how many cores a GPU has. This is in the middle of Apple's range. */
#define ASSUMED_CORES 32

_Static_assert(MPSX_GPU_MAX_BUFFERS <= MPSX_MAX_OPERANDS, "a step holds a kernel's buffers");

typedef struct {
    mpsx_metal_dispatch dispatch;
    NSUInteger argument_bytes;
    _Alignas(16) unsigned char arguments[];
} portable_step;

void mpsx_metal_bind(mpsx_metal_dispatch *step, const mpsx_memory *memory, int64_t offset) {
    const mpsx_metal_memory *state = memory->state;
    step->buffers[step->buffer_count] = state->buffer;
    step->offsets[step->buffer_count++] = (NSUInteger)(state->offset + offset);
}

void mpsx_metal_encode_dispatch(const mpsx_metal_dispatch *step, NSUInteger first_index,
                                mpsx_metal_encoding *encoding) {
    if (encoding->pipeline != step->pipeline) {
        encoding->pipeline = step->pipeline;
        [encoding->encoder
            setComputePipelineState:(__bridge id<MTLComputePipelineState>)step->pipeline];
    }
    __unsafe_unretained id<MTLBuffer> buffers[MPSX_MAX_OPERANDS];
    for (NSUInteger i = 0; i < step->buffer_count; i++) {
        buffers[i] = step->buffers[i] != nil ? step->buffers[i] : encoding->fault;
    }
    [encoding->encoder setBuffers:buffers
                          offsets:step->offsets
                        withRange:NSMakeRange(first_index, step->buffer_count)];
    [encoding->encoder dispatchThreadgroups:step->groups threadsPerThreadgroup:step->threads];
}

static void encode_portable(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const portable_step *step = (const portable_step *)base;
    [encoding->encoder setBytes:step->arguments length:step->argument_bytes atIndex:0];
    mpsx_metal_encode_dispatch(&step->dispatch, 1, encoding);
}

static mpsx_status emit(void *context, const mpsx_gpu_dispatch *dispatch) {
    static const mpsx_metal_step_kind kind = {.encode = encode_portable};
    mpsx_metal_plan *plan = context;
    void *pipeline;
    MPSX_TRY(
        mpsx_metal_portable_pipeline(plan->device, dispatch->kernel, dispatch->threads, &pipeline));
    size_t argument_bytes = (size_t)dispatch->argument_bytes;
    portable_step *portable = mpsx_metal_add_step(plan, &kind, sizeof *portable + argument_bytes);
    if (portable == NULL) {
        return mpsx_fail_host_memory();
    }
    portable->argument_bytes = argument_bytes;
    memcpy(portable->arguments, dispatch->arguments, argument_bytes);
    mpsx_metal_dispatch *step = &portable->dispatch;
    step->step.name = dispatch->kernel->name;
    step->pipeline = pipeline;
    step->groups = MTLSizeMake(dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]);
    step->threads = MTLSizeMake(dispatch->threads, 1, 1);
    for (int32_t i = 0; i < dispatch->buffer_count; i++) {
        const mpsx_gpu_buffer *buffer = &dispatch->buffers[i];
        if (buffer->is_fault) {
            step->buffer_count++;
            plan->may_fault = true;
        } else {
            mpsx_metal_bind(step, buffer->memory, buffer->offset);
        }
    }
    return MPSX_OK;
}

static mpsx_gpu_target target_of(const mpsx_metal_device *device, mpsx_metal_plan *plan) {
    return (mpsx_gpu_target){.emit = emit,
                             .context = plan,
                             .multiprocessors = ASSUMED_CORES,
                             .has_matrix_units = device->is_apple7};
}

mpsx_gpu_target mpsx_metal_target(mpsx_metal_plan *plan) {
    return target_of(plan->device, plan);
}

mpsx_status mpsx_metal_plan_portable(mpsx_metal_plan *plan, const mpsx_command *command) {
    mpsx_gpu_target target = mpsx_metal_target(plan);
    return mpsx_gpu_plan(command, plan->command, &target);
}

int64_t mpsx_metal_workspace_bytes(const mpsx_device *device, const mpsx_command *command) {
    mpsx_gpu_target target = target_of(mpsx_device_state(device), NULL);
    return mpsx_gpu_workspace_bytes(command, &target);
}
