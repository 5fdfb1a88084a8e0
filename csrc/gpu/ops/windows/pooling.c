/* Plans pooling. */
#include "gpu/ops/ops.h"
#include "gpu/ops/windows/windows.h"

mpsx_status mpsx_gpu_plan_pooling(mpsx_gpu_planner *planner, const mpsx_pooling_command *pooling) {
    bool has_runs = mpsx_gpu_has_runs(&pooling->source, CHANNEL_AXIS, MPSX_GPU_CHANNEL_RUN);
    WindowArguments arguments =
        mpsx_gpu_window_arguments(&pooling->source, &pooling->out, &pooling->taps, pooling->size,
                                  has_runs ? MPSX_GPU_CHANNEL_RUN : 1, 1);
    arguments.takes_greatest = pooling->takes_greatest;
    for (int32_t axis = 0; axis < 2; axis++) {
        arguments.axes[axis].counted_begin = pooling->counted_begin[axis];
        arguments.axes[axis].counted_end = pooling->counted_end[axis];
    }
    mpsx_gpu_buffer unused = {0};
    return MPSX_GPU_LAUNCH(planner, has_runs ? KERNEL_WIDE_POOLING : KERNEL_POOLING,
                           mpsx_gpu_window_groups(&arguments), arguments,
                           mpsx_gpu_bind(&pooling->out), unused, unused,
                           mpsx_gpu_bind(&pooling->source));
}
