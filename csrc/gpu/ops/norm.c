/* Plans the norms, whose kernel also serves softmax. */
#include "gpu/base/teams.h"
#include "gpu/ops/ops.h"

/* Slicing a norm or a softmax takes a second launch, which a shorter row does not repay. */
#define MAX_UNSLICED_LENGTH (3 * MPSX_GPU_PASS_PER_THREAD * GROUP_THREADS)
#define MAX_UNSLICED_ACROSS (4 * MPSX_GPU_PASS_PER_THREAD)
#define HALVES_PER_THREAD (HALF_ROW_RUNS * HALF_RUN)

/* How far each kernel is from the one for whole rows, in the list. */
enum { MEASURE = 1, FINISH, SHORT, HALVES };

static mpsx_status launch_normalize(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel,
                                    const mpsx_row_command *row, const RowArguments *arguments,
                                    mpsx_gpu_buffer out, mpsx_gpu_buffer moments) {
    return MPSX_GPU_LAUNCH(planner, kernel, mpsx_gpu_team_groups(&arguments->teams), *arguments,
                           out, mpsx_gpu_bind(&row->source), mpsx_gpu_bind(&row->weight),
                           mpsx_gpu_bind(&row->bias), moments);
}

static bool suits_halves(const mpsx_row_command *row, const Teams *teams) {
    mpsx_dtype dtype = row->out.dtype;
    return dtype != MPSX_FLOAT32 && teams->rows * teams->length >= MPSX_GPU_FEWEST_HALVES &&
           teams->length <= HALVES_PER_THREAD * GROUP_THREADS &&
           mpsx_gpu_has_wide_rows(&row->out, dtype) &&
           mpsx_gpu_has_wide_rows(&row->source, dtype) &&
           mpsx_gpu_has_wide_rows(&row->weight, dtype) && mpsx_gpu_has_wide_rows(&row->bias, dtype);
}

mpsx_status mpsx_gpu_normalize(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id whole,
                               const mpsx_row_command *row, bool takes_logarithm) {
    RowArguments arguments = mpsx_gpu_row_arguments(row);
    arguments.takes_logarithm = takes_logarithm;
    Teams *teams = &arguments.teams;
    if (suits_halves(row, teams)) {
        *teams = mpsx_gpu_teams(teams->rows, teams->length, HALVES_PER_THREAD);
        return MPSX_GPU_LAUNCH(planner, whole + HALVES + (row->out.dtype == MPSX_BFLOAT16),
                               mpsx_gpu_team_groups(teams), arguments, mpsx_gpu_bind(&row->out),
                               mpsx_gpu_bind(&row->source), mpsx_gpu_bind(&row->weight),
                               mpsx_gpu_bind(&row->bias));
    }
    if (teams->length > (teams->team_shift == 0 ? MAX_UNSLICED_ACROSS : MAX_UNSLICED_LENGTH)) {
        mpsx_gpu_slice_rows(planner, teams);
    }
    mpsx_gpu_buffer out = mpsx_gpu_bind(&row->out), unused = {0};
    if (teams->slices.value == 1) {
        bool is_short = teams->length <= FLOAT_RUN;
        return launch_normalize(planner, is_short ? whole + SHORT : whole, row, &arguments, out,
                                unused);
    }
    mpsx_gpu_buffer moments =
        mpsx_gpu_reserve(planner, teams->rows * teams->slices.value * (int64_t)sizeof(Moments));
    MPSX_TRY(launch_normalize(planner, whole + MEASURE, row, &arguments, moments, unused));
    return launch_normalize(planner, whole + FINISH, row, &arguments, out, moments);
}

mpsx_status mpsx_gpu_plan_rms_norm(mpsx_gpu_planner *planner, const mpsx_row_command *row) {
    return mpsx_gpu_normalize(planner, KERNEL_RMS_NORM, row, false);
}

mpsx_status mpsx_gpu_plan_layer_norm(mpsx_gpu_planner *planner, const mpsx_row_command *row) {
    return mpsx_gpu_normalize(planner, KERNEL_LAYER_NORM, row, false);
}
