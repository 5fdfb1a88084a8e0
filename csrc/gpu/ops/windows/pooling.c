/* Plans pooling. */
#include "gpu/ops/ops.h"
#include "gpu/ops/windows/windows.h"

mpsx_status mpsx_gpu_plan_pooling(mpsx_gpu_planner *planner, const mpsx_pooling_command *pooling) {
    mpsx_gpu_channel_kernel kernel = MPSX_GPU_CHANNEL_RUNS;
    WindowArguments arguments = mpsx_gpu_window_arguments(&pooling->source, &pooling->out,
                                                          &pooling->taps, pooling->size, &kernel);
    arguments.takes_greatest = pooling->takes_greatest;
    for (int32_t axis = 0; axis < 2; axis++) {
        arguments.axes[axis].counted_begin = pooling->counted_begin[axis];
        arguments.axes[axis].counted_end = mpsx_min(
            pooling->counted_end[axis], kernel == MPSX_GPU_HUGE ? INT64_MAX : MPSX_GPU_SMALL);
    }
    return MPSX_GPU_LAUNCH(planner, KERNEL_POOLING + kernel, mpsx_gpu_window_groups(&arguments),
                           arguments, mpsx_gpu_bind(&pooling->out),
                           mpsx_gpu_bind(&pooling->source));
}
