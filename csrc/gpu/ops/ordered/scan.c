/* Plans running totals. */
#include "gpu/base/teams.h"
#include "gpu/kernels/ordered/arguments.h"
#include "gpu/ops/ops.h"

#define GROUPS_PER_MULTIPROCESSOR 4

/* Slicing reads the source twice, which a few slices do not repay. */
static void slice_rows(const mpsx_gpu_planner *planner, Teams *teams) {
    int64_t pass = SCAN_RUN << teams->team_shift;
    int64_t slices =
        GROUPS_PER_MULTIPROCESSOR * planner->target->multiprocessors / mpsx_gpu_team_groups(teams);
    slices = mpsx_min(mpsx_min(slices, MPSX_GPU_MAX_SLICES << teams->team_shift),
                      teams->length / (2 * pass));
    if (slices >= 4) {
        teams->slice_length = mpsx_round_up(mpsx_divide_up(teams->length, slices), pass);
        teams->slices = mpsx_gpu_divisor(mpsx_divide_up(teams->length, teams->slice_length));
    }
}

mpsx_status mpsx_gpu_plan_scan(mpsx_gpu_planner *planner, const mpsx_scan_command *scan) {
    const mpsx_view *source = &scan->source, *out = &scan->out;
    int32_t last = source->rank - 1;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, source->strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(last, source->shape, strides, 1);
    int64_t rows = mpsx_gpu_positions(&axes), length = source->shape[last];
    bool thread_each = mpsx_gpu_lies_across(&axes, source->strides[last]);
    ScanArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .source = mpsx_gpu_operand(source),
        .out_stride = out->strides[last],
        .source_stride = source->strides[last],
        .teams = mpsx_gpu_teams(rows, length, thread_each ? length : SCAN_RUN),
        .walk = mpsx_gpu_walk(&axes),
    };
    slice_rows(planner, &arguments.teams);
    int64_t slices = arguments.teams.slices.value, groups = mpsx_gpu_team_groups(&arguments.teams);
    mpsx_gpu_kernel_id kernel =
        (mpsx_is_float(out->dtype) ? KERNEL_SCAN_SUM : KERNEL_INTEGER_SCAN_SUM) + scan->multiplies;
    mpsx_gpu_buffer totals = {0}, unused = {0};
    if (slices > 1) {
        totals = mpsx_gpu_reserve(planner, rows * slices * (int64_t)sizeof(int64_t));
        arguments.measures = true;
        MPSX_TRY(MPSX_GPU_LAUNCH(planner, kernel, groups, arguments, totals, mpsx_gpu_bind(source),
                                 unused));
        arguments.measures = false;
    }
    return MPSX_GPU_LAUNCH(planner, kernel, groups, arguments, mpsx_gpu_bind(out),
                           mpsx_gpu_bind(source), totals);
}
