/* Plans rotary position embedding. */
#include "gpu/ops/ops.h"

#define ITEMS_PER_THREAD 4

mpsx_status mpsx_gpu_plan_rope(mpsx_gpu_planner *planner, const mpsx_rope_command *rope) {
    const mpsx_view *out = &rope->out, *source = &rope->source;
    int32_t last = out->rank - 1;
    int64_t pairs = mpsx_view_size(&rope->frequencies);
    const int64_t *strides[WALK_ARRAYS] = {out->strides, source->strides, rope->positions.strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(last, out->shape, strides, 0);
    mpsx_gpu_axis items = {out->shape[last] - pairs, {out->strides[last], source->strides[last]}};
    RopeArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .source = mpsx_gpu_operand(source),
        .positions = mpsx_gpu_operand(&rope->positions),
        .frequencies = mpsx_gpu_operand(&rope->frequencies),
        .pairs = pairs,
        .interleaved = rope->interleaved,
        .rows = mpsx_gpu_rows(planner, &axes, items, 1, ITEMS_PER_THREAD),
    };
    return MPSX_GPU_LAUNCH(planner, KERNEL_ROPE, mpsx_gpu_sweep_groups(&arguments.rows.sweep),
                           arguments, mpsx_gpu_bind(out), mpsx_gpu_bind(source),
                           mpsx_gpu_bind(&rope->positions), mpsx_gpu_bind(&rope->frequencies));
}
