/* Plans elementwise functions. */
#include "gpu/ops/ops.h"

#define INTEGERS_PER_THREAD 4

mpsx_status mpsx_gpu_plan_elementwise(mpsx_gpu_planner *planner,
                                      const mpsx_elementwise_command *elementwise) {
    const mpsx_view *out = &elementwise->out, *a = &elementwise->a, *b = &elementwise->b;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, a->strides, mpsx_gpu_strides(b)};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(out->rank, out->shape, strides, 0);
    mpsx_gpu_axis columns = mpsx_gpu_take_axis(&axes, 0);
    bool floats = mpsx_is_float(out->dtype);
    ElementwiseArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .a = mpsx_gpu_operand(a),
        .b = mpsx_gpu_operand(b),
        .function = elementwise->function,
        .rows = floats
                    ? mpsx_gpu_rows(planner, &axes, columns, FLOAT_RUN, ELEMENTWISE_RUNS_PER_THREAD)
                    : mpsx_gpu_rows(planner, &axes, columns, 1, INTEGERS_PER_THREAD),
    };
    return MPSX_GPU_LAUNCH(planner, floats ? KERNEL_ELEMENTWISE : KERNEL_INTEGER_ARITHMETIC,
                           mpsx_gpu_sweep_groups(&arguments.rows.sweep), arguments,
                           mpsx_gpu_bind(out), mpsx_gpu_bind(a), mpsx_gpu_bind(b));
}
