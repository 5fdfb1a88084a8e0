/* MPSNDArrayGather and its gradient. Arrays are folded to (outer, length, inner), so that any rank
 * fits and the axis is dimension 1 from whichever end MPS counts. */
#include "gpu/ops/gather.h"
#include "metal/apple/apple.h"
#include "metal/base/dispatch.h"

MPSX_MACOS_15_BEGIN

static mpsx_status fold_around(const mpsx_view *view, int32_t axis, mpsx_metal_operand *operand) {
    int64_t shape[3] = {1, view->shape[axis], 1};
    for (int32_t other = 0; other < view->rank; other++) {
        if (other != axis) {
            shape[other < axis ? 0 : 2] *= view->shape[other];
        }
    }
    return mpsx_metal_fold(view, 3, shape, operand);
}

static mpsx_status describe(const mpsx_index_command *job, mpsx_metal_call *call,
                            mpsx_metal_operand *source, mpsx_metal_operand *out) {
    call->recipe = (mpsx_metal_recipe){.kind = MPSX_METAL_GATHER, .dimension = 1};
    call->source_count = 2;
    MPSX_TRY(mpsx_metal_operand_of(&job->indices, &call->sources[1]));
    MPSX_TRY(mpsx_metal_give_as(&call->sources[1], MPSX_INT32, false, MPSX_METAL_VECTOR_OFFSET));
    MPSX_TRY(fold_around(&job->source, job->axis, source));
    return fold_around(&job->out, job->axis, out);
}

/* MPS leaves negative and stray indices unspecified, so it gets a copy that has none. */
static mpsx_status check_indices(mpsx_metal_plan *plan, const mpsx_index_command *job,
                                 int64_t length, mpsx_metal_call *call) {
    mpsx_metal_operand checked;
    MPSX_TRY(mpsx_metal_scratch_for(plan, &call->sources[1], &checked));
    call->sources[1] = checked;
    mpsx_gpu_target target = mpsx_metal_target(plan);
    mpsx_gpu_buffer buffer = {.memory = checked.memory};
    return mpsx_gpu_plan_index_check(&job->indices, length, buffer, plan->command, &target);
}

/* The check turned indices out of range into 0, so their slices must be zeroed. */
static mpsx_status clear_faulted(mpsx_metal_plan *plan, const mpsx_index_command *job,
                                 int64_t length, const mpsx_metal_operand *slices) {
    mpsx_gpu_target target = mpsx_metal_target(plan);
    mpsx_view view = mpsx_metal_view_of(slices);
    return mpsx_gpu_plan_clear_faulted(&job->indices, length, &view, &target);
}

mpsx_status mpsx_metal_plan_gather(mpsx_metal_plan *plan, const mpsx_command *command) {
    const mpsx_index_command *job = &command->index;
    mpsx_dtype dtype = job->out.dtype;
    /* A gather of Apple's has been seen to round integers through float32. */
    MPSX_METAL_DECLINE_UNLESS(mpsx_is_float(dtype) || mpsx_item_size(dtype) <= 2);
    MPSX_METAL_DECLINE_UNLESS(!mpsx_is_4bit(dtype));
    mpsx_metal_call call = {0};
    MPSX_TRY(describe(job, &call, &call.sources[0], &call.out));
    MPSX_TRY(mpsx_metal_give_in_place(&call.sources[0], false));
    MPSX_TRY(mpsx_metal_give_in_place(&call.out, false));
    MPSX_TRY(mpsx_metal_claim(plan, &call, call.recipe.kind, "%s", mpsx_metal_dtype_name(dtype)));

    int64_t length = job->source.shape[job->axis];
    MPSX_TRY(check_indices(plan, job, length, &call));
    MPSX_TRY(mpsx_metal_plan_call(plan, &call));
    return clear_faulted(plan, job, length, &call.out);
}

/* Always in float32, which is what repeats must be summed in. */
mpsx_status mpsx_metal_plan_gather_gradient(mpsx_metal_plan *plan, const mpsx_command *command) {
    const mpsx_index_command *job = &command->index;
    mpsx_metal_call forward = {0};
    mpsx_metal_operand gradient, out;
    MPSX_TRY(describe(job, &forward, &gradient, &out));
    MPSX_TRY(mpsx_metal_give_as(&gradient, MPSX_FLOAT32, false, MPSX_METAL_VECTOR_OFFSET));
    MPSX_TRY(mpsx_metal_give_as(&out, MPSX_FLOAT32, false, MPSX_METAL_VECTOR_OFFSET));
    forward.sources[0] = out;
    forward.out = gradient;
    MPSX_TRY(mpsx_metal_claim(plan, &forward, MPSX_METAL_GATHER_GRADIENT, "f32"));

    int64_t length = job->out.shape[job->axis];
    mpsx_metal_operand staged, result;
    MPSX_TRY(check_indices(plan, job, length, &forward));
    MPSX_TRY(mpsx_metal_stage(plan, &gradient, &staged));
    MPSX_TRY(clear_faulted(plan, job, length, &staged));
    MPSX_TRY(mpsx_metal_scratch_for(plan, &out, &result));
    MPSX_TRY(mpsx_metal_scratch_for(plan, &out, &forward.sources[0]));
    MPSX_TRY(mpsx_metal_scratch_for(plan, &gradient, &forward.out));
    MPSX_TRY(
        mpsx_metal_plan_gradient(plan, &forward, MPSX_METAL_GATHER_GRADIENT, &staged, &result));
    return mpsx_metal_plan_move(plan, &result, job->accumulate ? &out : NULL, &out);
}

MPSX_MACOS_15_END
