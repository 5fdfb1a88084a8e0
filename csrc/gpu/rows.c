/* Plans the ops that work on whole rows: norms, softmax and argmax. */
#include "gpu/teams.h"

/* Slicing a norm or a softmax takes a second launch, which a shorter row does not repay. */
#define MAX_UNSLICED_LENGTH (3 * MPSX_GPU_PASS_PER_THREAD * GROUP_THREADS)

_Static_assert(MPSX_GPU_MAX_SLICES <= GROUP_THREADS, "a thread merges one slice's Moments");

static mpsx_status plan_argmax(mpsx_gpu_planner *planner, const mpsx_row_command *row,
                               RowArguments arguments) {
    mpsx_gpu_slice_rows(planner, &arguments.teams);
    int64_t rows = arguments.teams.rows, slices = arguments.teams.slices.value;
    mpsx_gpu_buffer out = mpsx_gpu_bind(&row->out);
    mpsx_gpu_buffer first =
        slices == 1 ? out : mpsx_gpu_reserve(planner, rows * slices * (int64_t)sizeof(Greatest));
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_ARGMAX, mpsx_gpu_team_groups(&arguments.teams),
                             arguments, first, mpsx_gpu_bind(&row->source)));
    if (slices == 1) {
        return MPSX_OK;
    }
    arguments.teams = mpsx_gpu_teams(rows, slices, 1);
    return MPSX_GPU_LAUNCH(planner, KERNEL_ARGMAX_FINISH, mpsx_gpu_team_groups(&arguments.teams),
                           arguments, out, first);
}

static mpsx_status launch_normalize(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel,
                                    const mpsx_row_command *row, const RowArguments *arguments,
                                    mpsx_gpu_buffer moments) {
    return MPSX_GPU_LAUNCH(planner, kernel, mpsx_gpu_team_groups(&arguments->teams), *arguments,
                           mpsx_gpu_bind(&row->out), mpsx_gpu_bind(&row->source),
                           mpsx_gpu_bind(&row->weight), mpsx_gpu_bind(&row->bias), moments);
}

/* `whole` is the first of a kernel's three stages. */
static mpsx_status plan_normalize(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id whole,
                                  const mpsx_row_command *row, RowArguments *arguments) {
    Teams *teams = &arguments->teams;
    if (teams->length > MAX_UNSLICED_LENGTH && 1 << teams->team_shift == GROUP_THREADS) {
        mpsx_gpu_slice_rows(planner, teams);
    }
    if (teams->slices.value == 1) {
        return launch_normalize(planner, whole, row, arguments, (mpsx_gpu_buffer){0});
    }
    mpsx_gpu_buffer moments =
        mpsx_gpu_reserve(planner, teams->rows * teams->slices.value * (int64_t)sizeof(Moments));
    MPSX_TRY(launch_normalize(planner, whole + 1, row, arguments, moments));
    return launch_normalize(planner, whole + 2, row, arguments, moments);
}

mpsx_status mpsx_gpu_plan_row(mpsx_gpu_planner *planner, mpsx_op op, const mpsx_row_command *row) {
    const mpsx_view *source = &row->source, *out = &row->out;
    int32_t last = source->rank - 1;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, source->strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(last, source->shape, strides, 1);
    int64_t rows = mpsx_gpu_positions(&axes), length = source->shape[last];
    bool thread_each = mpsx_gpu_lies_across(&axes, source->strides[last]) && rows >= length;
    RowArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .source = mpsx_gpu_operand(source),
        .weight = mpsx_gpu_operand(&row->weight),
        .bias = mpsx_gpu_operand(&row->bias),
        .out_stride = op == MPSX_OP_ARGMAX ? 0 : out->strides[last],
        .source_stride = source->strides[last],
        .weight_stride = row->weight.memory ? row->weight.strides[0] : 0,
        .bias_stride = row->bias.memory ? row->bias.strides[0] : 0,
        .teams = mpsx_gpu_teams(rows, length, thread_each ? length : MPSX_GPU_PASS_PER_THREAD),
        .epsilon = row->epsilon,
        .walk = mpsx_gpu_walk(&axes),
    };
    switch (op) {
    case MPSX_OP_RMS_NORM:
        return plan_normalize(planner, KERNEL_RMS_NORM, row, &arguments);
    case MPSX_OP_LAYER_NORM:
        return plan_normalize(planner, KERNEL_LAYER_NORM, row, &arguments);
    case MPSX_OP_SOFTMAX:
        return plan_normalize(planner, KERNEL_SOFTMAX, row, &arguments);
    default:
        return plan_argmax(planner, row, arguments);
    }
}
