/* Plans argmax. */
#include "gpu/base/teams.h"
#include "gpu/ops/ops.h"

mpsx_status mpsx_gpu_plan_argmax(mpsx_gpu_planner *planner, const mpsx_row_command *row) {
    RowArguments arguments = mpsx_gpu_row_arguments(row);
    arguments.seeks_least = row->seeks_least;
    mpsx_gpu_slice_rows(planner, &arguments.teams);
    int64_t rows = arguments.teams.rows, slices = arguments.teams.slices.value;
    mpsx_gpu_buffer out = mpsx_gpu_bind(&row->out);
    mpsx_gpu_buffer first =
        slices == 1 ? out : mpsx_gpu_reserve(planner, rows * slices * (int64_t)sizeof(Greatest));
    mpsx_gpu_kernel_id kernel =
        mpsx_is_float(row->source.dtype) ? KERNEL_ARGMAX : KERNEL_INTEGER_ARGMAX;
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, kernel, mpsx_gpu_team_groups(&arguments.teams), arguments,
                             first, mpsx_gpu_bind(&row->source)));
    if (slices == 1) {
        return MPSX_OK;
    }
    arguments.teams = mpsx_gpu_teams(rows, slices, 1);
    return MPSX_GPU_LAUNCH(planner, KERNEL_ARGMAX_FINISH, mpsx_gpu_team_groups(&arguments.teams),
                           arguments, out, first);
}
