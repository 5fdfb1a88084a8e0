/* MPSNDArrayStridedSlice and its gradient. */
#include "metal/apple/apple.h"
#include "metal/base/dispatch.h"

MPSX_MACOS_15_BEGIN

/* The kernel has no start, and steps only forwards. So it gets the span: the part of the whole
 * array from the slice's first element to its last. */
static mpsx_status describe_span(const mpsx_window *window, mpsx_metal_recipe *recipe,
                                 mpsx_metal_operand *span) {
    MPSX_TRY(mpsx_metal_operand_of(&window->whole, span));
    recipe->kind = MPSX_METAL_SLICE;
    for (int32_t axis = 0; axis < span->rank; axis++) {
        int64_t step = window->lengths[axis] > 1 ? window->steps[axis] : 1;
        MPSX_METAL_DECLINE_UNLESS(step >= 1 && step <= INT32_MAX);
        recipe->steps[mpsx_metal_dimension(span->rank, axis)] = (int32_t)step;
        span->shape[axis] = (window->lengths[axis] - 1) * step + 1;
        span->offset += window->starts[axis] * span->strides[axis] * mpsx_item_size(span->dtype);
    }
    return MPSX_OK;
}

static MPSNDArray *view_of_span(MPSNDArray *whole, const mpsx_window *window,
                                const mpsx_metal_operand *span) {
    MPSNDArrayDescriptor *descriptor = [whole descriptor];
    descriptor.preferPackedRows = YES;
    for (int32_t axis = 0; axis < span->rank; axis++) {
        MPSDimensionSlice range = {.start = (NSUInteger)window->starts[axis],
                                   .length = (NSUInteger)span->shape[axis]};
        [descriptor sliceDimension:(NSUInteger)mpsx_metal_dimension(span->rank, axis)
                      withSubrange:range];
    }
    return [whole arrayViewWithDescriptor:descriptor];
}

mpsx_status mpsx_metal_plan_slice(mpsx_metal_plan *plan, const mpsx_command *command) {
    const mpsx_window *window = command->slice.window;
    mpsx_metal_call call = {0};
    mpsx_metal_operand span;
    MPSX_TRY(mpsx_metal_describe_copy(&window->whole, &command->slice.out, &call));
    MPSX_TRY(mpsx_metal_give_in_place(&call.sources[0], false));
    MPSX_TRY(describe_span(window, &call.recipe, &span));
    MPSX_TRY(
        mpsx_metal_claim(plan, &call, call.recipe.kind, "%s", mpsx_metal_dtype_name(span.dtype)));

    MPSNDArray *whole, *out;
    MPSX_TRY(mpsx_metal_array(&call.sources[0], &whole));
    MPSX_TRY(mpsx_metal_array(&call.out, &out));
    MPSNDArray *source = view_of_span(whole, window, &span);
    MPSX_METAL_DECLINE_UNLESS(source != nil);
    return mpsx_metal_add_forward_step(plan, &call, [NSArray arrayWithObjects:&source count:1],
                                       out);
}

mpsx_status mpsx_metal_plan_slice_gradient(mpsx_metal_plan *plan, const mpsx_command *command) {
    const mpsx_slice_gradient_command *job = &command->slice_gradient;
    mpsx_dtype dtype = job->window->whole.dtype;
    MPSX_METAL_DECLINE_UNLESS(mpsx_is_float(dtype));
    MPSX_METAL_DECLINE_UNLESS(job->gradient.rank == job->window->whole.rank);
    mpsx_metal_call forward = {.source_count = 1};
    mpsx_metal_operand span, gradient;
    MPSX_TRY(describe_span(job->window, &forward.recipe, &span));
    MPSX_TRY(mpsx_metal_operand_of(&job->gradient, &gradient));
    MPSX_TRY(mpsx_metal_give_as(&span, dtype, false, MPSX_METAL_VECTOR_OFFSET));
    MPSX_TRY(mpsx_metal_give_as(&gradient, dtype, false, MPSX_METAL_VECTOR_OFFSET));
    forward.sources[0] = span;
    forward.out = gradient;
    MPSX_TRY(mpsx_metal_claim(plan, &forward, MPSX_METAL_SLICE_GRADIENT, "%s",
                              mpsx_metal_dtype_name(dtype)));

    mpsx_metal_operand staged, result;
    MPSX_TRY(mpsx_metal_stage(plan, &gradient, &staged));
    MPSX_TRY(mpsx_metal_scratch_for(plan, &span, &result));
    MPSX_TRY(mpsx_metal_scratch_for(plan, &span, &forward.sources[0]));
    MPSX_TRY(mpsx_metal_scratch_for(plan, &gradient, &forward.out));
    MPSX_TRY(mpsx_metal_plan_gradient(plan, &forward, MPSX_METAL_SLICE_GRADIENT, &staged, &result));
    MPSX_TRY(
        mpsx_metal_plan_portable(plan, &(mpsx_command){.op = MPSX_OP_COPY, .copy = job->clear}));
    return mpsx_metal_plan_move(plan, &result, NULL, &span);
}

MPSX_MACOS_15_END
