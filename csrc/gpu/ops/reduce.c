/* Plans reductions. */
#include "gpu/base/teams.h"
#include "gpu/ops/ops.h"

mpsx_status mpsx_gpu_plan_reduce(mpsx_gpu_planner *planner, const mpsx_reduce_command *reduce) {
    const mpsx_view *out = &reduce->out, *a = &reduce->a, *b = &reduce->b;
    const int64_t *kept_strides[WALK_ARRAYS] = {out->strides, a->strides, mpsx_gpu_strides(b)};
    const int64_t *reduced_strides[WALK_ARRAYS] = {NULL, a->strides + out->rank,
                                                   b->memory ? b->strides + out->rank : NULL};
    mpsx_gpu_axes kept = mpsx_gpu_axes_of(out->rank, out->shape, kept_strides, 1);
    mpsx_gpu_axes reduced =
        mpsx_gpu_axes_of(a->rank - out->rank, a->shape + out->rank, reduced_strides, 1);
    int64_t rows = mpsx_gpu_positions(&kept), length = mpsx_gpu_positions(&reduced);
    ReduceArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .a = mpsx_gpu_operand(a),
        .b = mpsx_gpu_operand(b),
        .teams = mpsx_gpu_teams(rows, length,
                                mpsx_gpu_lies_across(&kept, reduced.at[0].strides[1])
                                    ? length
                                    : MPSX_GPU_PASS_PER_THREAD),
        .reduction = reduce->reduction,
        .accumulate = reduce->accumulate,
        .kept = mpsx_gpu_walk(&kept),
        .reduced = mpsx_gpu_walk(&reduced),
    };
    mpsx_gpu_slice_rows(planner, &arguments.teams);
    int64_t slices = arguments.teams.slices.value;
    mpsx_gpu_buffer target = mpsx_gpu_bind(out);
    if (slices == 1) {
        return MPSX_GPU_LAUNCH(planner, KERNEL_REDUCE, mpsx_gpu_team_groups(&arguments.teams),
                               arguments, target, mpsx_gpu_bind(a), mpsx_gpu_bind(b));
    }

    /* The partial results are (rows, slices), and the same kernel reduces them. */
    mpsx_gpu_buffer partials = mpsx_gpu_reserve(planner, rows * slices * (int64_t)sizeof(float));
    ReduceArguments finish = arguments;
    finish.a = arguments.out = (Operand){.dtype = FLOAT32};
    finish.b.dtype = ABSENT;
    finish.teams = mpsx_gpu_teams(rows, slices, MPSX_GPU_PASS_PER_THREAD);
    finish.reduced = mpsx_gpu_walk(&(mpsx_gpu_axes){1, {{slices, {0, 1, 0}}}});
    arguments.accumulate = false;
    arguments.slice_stride = 1;
    int64_t stride = slices;
    for (int32_t i = 0; i < kept.rank; i++) {
        finish.kept.axes[i].strides[1] = arguments.kept.axes[i].strides[0] = stride;
        stride *= kept.at[i].length;
    }
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_REDUCE, mpsx_gpu_team_groups(&arguments.teams),
                             arguments, partials, mpsx_gpu_bind(a), mpsx_gpu_bind(b)));
    return MPSX_GPU_LAUNCH(planner, KERNEL_REDUCE, mpsx_gpu_team_groups(&finish.teams), finish,
                           target, partials, (mpsx_gpu_buffer){0});
}
