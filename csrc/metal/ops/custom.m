#include "metal/ops/custom.h"

#include "metal/base/dispatch.h"
#include "metal/base/pipeline.h"

_Static_assert(MPSX_MAX_OPERANDS + MPSX_MAX_SCALARS + 1 <= 31, "Metal has 31 buffer indices");

typedef struct {
    mpsx_metal_dispatch dispatch;
    const mpsx_custom_command *custom;
} custom_step;

mpsx_status mpsx_metal_compile_custom(mpsx_device *device, const mpsx_custom *custom,
                                      void **function) {
    const mpsx_metal_device *state = mpsx_device_state(device);
    uint64_t threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        threads *= (uint64_t)custom->threadgroup[axis];
    }
    @autoreleasepool {
        id<MTLComputePipelineState> pipeline;
        MPSX_TRY(mpsx_metal_compile_pipeline(state->gpu, custom->source, custom->entry_point,
                                             &pipeline));
        MPSX_TRY(mpsx_metal_check_threads(custom->entry_point, threads,
                                          pipeline.maxTotalThreadsPerThreadgroup,
                                          MPSX_ERROR_VALUE));
        *function = (__bridge_retained void *)pipeline;
        return MPSX_OK;
    }
}

void mpsx_metal_free_custom(mpsx_device *device, void *function) {
    (void)device;
    @autoreleasepool {
        (void)(__bridge_transfer id)function;
    }
}

static void encode(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const custom_step *step = (const custom_step *)base;
    for (int32_t i = 0; i < step->custom->value_count; i++) {
        const mpsx_custom_value *value = &step->custom->values[i];
        [encoding->encoder setBytes:value->bytes
                             length:(NSUInteger)value->size
                            atIndex:step->dispatch.buffer_count + (NSUInteger)i];
    }
    mpsx_metal_encode_dispatch(&step->dispatch, 0, encoding);
}

/* Only the first axis can be this long. */
static mpsx_status check_grid(const mpsx_custom_command *custom) {
    uint64_t width = (uint64_t)custom->groups[0] * custom->threadgroup[0];
    if (width > UINT32_MAX) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "CustomKernel: a grid is %llu threads wide, but Metal counts them in 32 "
                         "bits; give it a second axis",
                         (unsigned long long)width);
    }
    return MPSX_OK;
}

mpsx_status mpsx_metal_plan_custom(mpsx_metal_plan *plan, const mpsx_custom_command *custom) {
    static const mpsx_metal_step_kind kind = {.encode = encode};
    MPSX_TRY(check_grid(custom));
    custom_step *step = mpsx_metal_add_step(plan, &kind, sizeof *step);
    if (step == NULL) {
        return mpsx_fail_host_memory();
    }
    step->custom = custom;
    mpsx_metal_dispatch *dispatch = &step->dispatch;
    const uint32_t *groups = custom->groups, *threads = custom->threadgroup;
    dispatch->step.name = "metal_custom";
    dispatch->pipeline = custom->function;
    dispatch->groups = MTLSizeMake(groups[0], groups[1], groups[2]);
    dispatch->threads = MTLSizeMake(threads[0], threads[1], threads[2]);
    for (int32_t i = 0; i < custom->array_count; i++) {
        mpsx_metal_bind(dispatch, custom->arrays[i].memory, custom->arrays[i].offset);
    }
    return MPSX_OK;
}
