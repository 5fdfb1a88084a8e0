/* Plans sums over some axes. */
#include "gpu/teams.h"

mpsx_status mpsx_gpu_plan_sum(mpsx_gpu_planner *planner, const mpsx_sum_command *sum) {
    const mpsx_view *out = &sum->out, *a = &sum->a, *b = &sum->b;
    const int64_t *kept_strides[WALK_ARRAYS] = {out->strides, a->strides, mpsx_gpu_strides(b)};
    const int64_t *summed_strides[WALK_ARRAYS] = {NULL, a->strides + out->rank,
                                                  b->memory ? b->strides + out->rank : NULL};
    mpsx_gpu_axes kept = mpsx_gpu_axes_of(out->rank, out->shape, kept_strides, 1);
    mpsx_gpu_axes summed =
        mpsx_gpu_axes_of(a->rank - out->rank, a->shape + out->rank, summed_strides, 1);
    int64_t rows = mpsx_gpu_positions(&kept), length = mpsx_gpu_positions(&summed);
    SumArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .a = mpsx_gpu_operand(a),
        .b = mpsx_gpu_operand(b),
        .teams = mpsx_gpu_teams(rows, length,
                                mpsx_gpu_lies_across(&kept, summed.at[0].strides[1])
                                    ? length
                                    : MPSX_GPU_PASS_PER_THREAD),
        .accumulate = sum->accumulate,
        .kept = mpsx_gpu_walk(&kept),
        .summed = mpsx_gpu_walk(&summed),
    };
    mpsx_gpu_slice_rows(planner, &arguments.teams);
    int64_t slices = arguments.teams.slices.value;
    mpsx_gpu_buffer target = mpsx_gpu_bind(out);
    if (slices == 1) {
        return MPSX_GPU_LAUNCH(planner, KERNEL_SUM, mpsx_gpu_team_groups(&arguments.teams),
                               arguments, target, mpsx_gpu_bind(a), mpsx_gpu_bind(b));
    }

    /* The partial sums are (rows, slices), and the same kernel adds them up. */
    mpsx_gpu_buffer partials = mpsx_gpu_reserve(planner, rows * slices * (int64_t)sizeof(float));
    SumArguments finish = arguments;
    finish.a = arguments.out = (Operand){.dtype = FLOAT32};
    finish.b.dtype = ABSENT;
    finish.teams = mpsx_gpu_teams(rows, slices, MPSX_GPU_PASS_PER_THREAD);
    finish.summed = mpsx_gpu_walk(&(mpsx_gpu_axes){1, {{slices, {0, 1, 0}}}});
    arguments.accumulate = false;
    arguments.slice_stride = 1;
    int64_t stride = slices;
    for (int32_t i = 0; i < kept.rank; i++) {
        finish.kept.axes[i].strides[1] = arguments.kept.axes[i].strides[0] = stride;
        stride *= kept.at[i].length;
    }
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_SUM, mpsx_gpu_team_groups(&arguments.teams), arguments,
                             partials, mpsx_gpu_bind(a), mpsx_gpu_bind(b)));
    return MPSX_GPU_LAUNCH(planner, KERNEL_SUM, mpsx_gpu_team_groups(&finish.teams), finish, target,
                           partials, partials);
}
