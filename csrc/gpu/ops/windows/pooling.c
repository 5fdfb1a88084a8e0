/* Plans pooling. */
#include "gpu/ops/ops.h"
#include "gpu/ops/windows/windows.h"

mpsx_status mpsx_gpu_plan_pooling(mpsx_gpu_planner *planner, const mpsx_pooling_command *pooling) {
    const mpsx_view *source = &pooling->source, *out = &pooling->out;
    mpsx_gpu_kernel_id kernel =
        !mpsx_gpu_has_small_planes(source, out, &pooling->taps, pooling->size) ? KERNEL_HUGE_POOLING
        : mpsx_gpu_has_runs(source, CHANNEL_AXIS, CHANNEL_RUN)                 ? KERNEL_WIDE_POOLING
                                                                               : KERNEL_POOLING;
    WindowArguments arguments =
        mpsx_gpu_window_arguments(source, out, &pooling->taps, pooling->size,
                                  kernel == KERNEL_WIDE_POOLING ? CHANNEL_RUN : 1);
    arguments.takes_greatest = pooling->takes_greatest;
    for (int32_t axis = 0; axis < 2; axis++) {
        arguments.axes[axis].counted_begin = pooling->counted_begin[axis];
        arguments.axes[axis].counted_end = mpsx_min(
            pooling->counted_end[axis], kernel == KERNEL_HUGE_POOLING ? INT64_MAX : MPSX_GPU_SMALL);
    }
    int64_t groups = mpsx_gpu_groups_for(mpsx_gpu_window_threads(&arguments));
    return MPSX_GPU_LAUNCH(planner, kernel, groups, arguments, mpsx_gpu_bind(out),
                           mpsx_gpu_bind(source));
}
