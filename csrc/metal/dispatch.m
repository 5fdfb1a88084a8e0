/* Steps that dispatch a pipeline state: the portable kernels, and users' own. */
#include <string.h>

#include "metal/plan.h"

/* Metal does not tell how many cores a GPU has. This is in the middle of Apple's range. */
#define ASSUMED_CORES 32

#define MAX_BUFFERS MPSX_MAX_COMMAND_VIEWS
_Static_assert(MPSX_GPU_MAX_BUFFERS <= MAX_BUFFERS, "a step holds a portable kernel's buffers");

/* The command list, the plan and the device outlive the step, and hold all that it points to. */
typedef struct {
    mpsx_metal_step step;
    void *pipeline;
    MTLSize groups, threads;
    __unsafe_unretained id<MTLBuffer> buffers[MAX_BUFFERS]; /* nil for the work's fault record */
    NSUInteger offsets[MAX_BUFFERS];
    NSUInteger buffer_count;
    const mpsx_custom_command *custom;
    NSUInteger argument_bytes;
    _Alignas(16) unsigned char arguments[];
} dispatch_step;

static void launch(const dispatch_step *step, NSUInteger first_index,
                   mpsx_metal_encoding *encoding) {
    if (encoding->pipeline != step->pipeline) {
        encoding->pipeline = step->pipeline;
        [encoding->encoder
            setComputePipelineState:(__bridge id<MTLComputePipelineState>)step->pipeline];
    }
    __unsafe_unretained id<MTLBuffer> buffers[MAX_BUFFERS];
    for (NSUInteger i = 0; i < step->buffer_count; i++) {
        buffers[i] = step->buffers[i] != nil ? step->buffers[i] : encoding->fault;
    }
    [encoding->encoder setBuffers:buffers
                          offsets:step->offsets
                        withRange:NSMakeRange(first_index, step->buffer_count)];
    [encoding->encoder dispatchThreadgroups:step->groups threadsPerThreadgroup:step->threads];
}

static void encode_portable(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const dispatch_step *step = (const dispatch_step *)base;
    [encoding->encoder setBytes:step->arguments length:step->argument_bytes atIndex:0];
    launch(step, 1, encoding);
}

static void encode_custom(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const dispatch_step *step = (const dispatch_step *)base;
    for (int32_t i = 0; i < step->custom->value_count; i++) {
        const mpsx_custom_value *value = &step->custom->values[i];
        [encoding->encoder setBytes:value->bytes
                             length:(NSUInteger)value->size
                            atIndex:step->buffer_count + (NSUInteger)i];
    }
    launch(step, 0, encoding);
}

static const mpsx_metal_step_kind portable_kind = {.encode = encode_portable};
static const mpsx_metal_step_kind custom_kind = {.encode = encode_custom};

static void bind_buffer(const mpsx_metal_plan *plan, dispatch_step *step, const mpsx_memory *memory,
                        int64_t offset) {
    if (memory == NULL || memory->size == 0) {
        memory = &plan->device->zeros;
        offset = 0;
    }
    const mpsx_metal_memory *state = memory->state;
    step->buffers[step->buffer_count] = state->buffer;
    step->offsets[step->buffer_count++] = (NSUInteger)(state->offset + offset);
}

static mpsx_status emit(void *context, const mpsx_gpu_dispatch *dispatch) {
    mpsx_metal_plan *plan = context;
    void *pipeline;
    MPSX_TRY(
        mpsx_metal_portable_pipeline(plan->device, dispatch->kernel, dispatch->threads, &pipeline));
    size_t argument_bytes = (size_t)dispatch->argument_bytes;
    dispatch_step *step = mpsx_metal_add_step(plan, &portable_kind, sizeof *step + argument_bytes);
    if (step == NULL) {
        return mpsx_fail_host_memory();
    }
    step->step.name = dispatch->kernel->name;
    step->pipeline = pipeline;
    step->groups = MTLSizeMake(dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]);
    step->threads = MTLSizeMake(dispatch->threads, 1, 1);
    step->argument_bytes = argument_bytes;
    memcpy(step->arguments, dispatch->arguments, argument_bytes);
    for (int32_t i = 0; i < dispatch->buffer_count; i++) {
        const mpsx_gpu_buffer *buffer = &dispatch->buffers[i];
        switch (buffer->binding) {
        case MPSX_GPU_MEMORY:
            bind_buffer(plan, step, buffer->memory, buffer->offset);
            break;
        case MPSX_GPU_WORKSPACE:
            bind_buffer(plan, step, plan->slots[0], buffer->offset);
            break;
        case MPSX_GPU_FAULT:
            step->buffer_count++;
            plan->may_fault = true;
            break;
        }
    }
    return MPSX_OK;
}

mpsx_gpu_target mpsx_metal_target(mpsx_metal_plan *plan) {
    return (mpsx_gpu_target){.emit = emit, .context = plan, .multiprocessors = ASSUMED_CORES};
}

mpsx_status mpsx_metal_plan_portable(mpsx_metal_plan *plan, const mpsx_command *command) {
    mpsx_gpu_target target = mpsx_metal_target(plan);
    MPSX_TRY(mpsx_metal_reserve_workspace(plan, mpsx_gpu_workspace_bytes(command, &target)));
    return mpsx_gpu_plan(command, plan->command, &target);
}

mpsx_status mpsx_metal_plan_custom(mpsx_metal_plan *plan, const mpsx_custom_command *custom) {
    dispatch_step *step = mpsx_metal_add_step(plan, &custom_kind, sizeof *step);
    if (step == NULL) {
        return mpsx_fail_host_memory();
    }
    const uint32_t *groups = custom->groups, *threads = custom->threadgroup;
    step->step.name = "metal_custom";
    step->pipeline = custom->function;
    step->groups = MTLSizeMake(groups[0], groups[1], groups[2]);
    step->threads = MTLSizeMake(threads[0], threads[1], threads[2]);
    step->custom = custom;
    for (int32_t i = 0; i < custom->array_count; i++) {
        const mpsx_view *array = &custom->arrays[i];
        bind_buffer(plan, step, mpsx_view_size(array) > 0 ? array->memory : NULL, array->offset);
    }
    return MPSX_OK;
}
