/* Plans elementwise functions. */
#include "gpu/ops/ops.h"

#define INTEGERS_PER_THREAD 4

static bool suits_halves(const mpsx_elementwise_command *elementwise) {
    const mpsx_view *out = &elementwise->out;
    int64_t size = mpsx_view_size(out);
    return (out->dtype == MPSX_FLOAT16 || out->dtype == MPSX_BFLOAT16) && out->rank <= 2 &&
           size >= MPSX_GPU_FEWEST_HALVES && size / HALF_RUN <= 1 << 30 &&
           mpsx_gpu_has_wide_rows(out, out->dtype) &&
           mpsx_gpu_has_wide_rows(&elementwise->a, out->dtype) &&
           mpsx_gpu_has_wide_rows(&elementwise->b, out->dtype);
}

static int64_t runs_between_rows(const mpsx_view *view) {
    return view->rank == 2 ? view->strides[0] / HALF_RUN : 0;
}

static mpsx_status launch_halves(mpsx_gpu_planner *planner,
                                 const mpsx_elementwise_command *elementwise) {
    const mpsx_view *out = &elementwise->out, *a = &elementwise->a, *b = &elementwise->b;
    HalvesArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .a = mpsx_gpu_operand(a),
        .b = mpsx_gpu_operand(b),
        .function = elementwise->function,
        .runs = mpsx_view_size(out) / HALF_RUN,
        .row_strides = {runs_between_rows(out), runs_between_rows(a), runs_between_rows(b)},
        .row_runs = mpsx_gpu_divisor(out->shape[out->rank - 1] / HALF_RUN),
    };
    return MPSX_GPU_LAUNCH(planner, KERNEL_ELEMENTWISE_F16 + (out->dtype == MPSX_BFLOAT16),
                           mpsx_gpu_groups_for(arguments.runs), arguments, mpsx_gpu_bind(out),
                           mpsx_gpu_bind(a), mpsx_gpu_bind(b));
}

mpsx_status mpsx_gpu_plan_elementwise(mpsx_gpu_planner *planner,
                                      const mpsx_elementwise_command *elementwise) {
    if (suits_halves(elementwise)) {
        return launch_halves(planner, elementwise);
    }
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
