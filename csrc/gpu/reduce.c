/* Plans the ops that reduce rows: sums, norms, softmax and argmax. */
#include <stdlib.h>

#include "gpu/planner.h"

#define PASS_PER_THREAD (ROW_RUNS * FLOAT_RUN)

static int64_t team_groups(const Teams *teams) {
    return mpsx_divide_up(teams->rows * teams->slices.value << teams->team_shift, GROUP_THREADS);
}

/* Unsliced teams in which a thread has about `per_thread` of a row. */
static Teams teams_for(int64_t rows, int64_t length, int64_t per_thread) {
    int64_t shift = mpsx_gpu_log2_up(mpsx_divide_up(length, per_thread));
    return (Teams){
        .rows = rows,
        .length = length,
        .slice_length = length,
        .team_shift = mpsx_min(shift, mpsx_gpu_log2_up(GROUP_THREADS)),
        .slices = mpsx_gpu_divisor(1),
    };
}

/* Where neighbouring rows are closer than a row's elements, a thread to a row reads best. */
static bool lies_across(const mpsx_gpu_axes *rows, int64_t stride) {
    return rows->rank > 0 && rows->at[0].length >= SIMD_LANES && rows->at[0].strides[1] != 0 &&
           llabs(rows->at[0].strides[1]) < llabs(stride);
}

static void slice_rows(const mpsx_gpu_planner *planner, Teams *teams) {
    int64_t pass = PASS_PER_THREAD << teams->team_shift;
    int64_t slices = mpsx_gpu_slices(planner, team_groups(teams), teams->length, pass);
    teams->slice_length = mpsx_round_up(mpsx_divide_up(teams->length, slices), pass);
    teams->slices = mpsx_gpu_divisor(mpsx_divide_up(teams->length, teams->slice_length));
}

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
        .teams = teams_for(rows, length,
                           lies_across(&kept, summed.at[0].strides[1]) ? length : PASS_PER_THREAD),
        .accumulate = sum->accumulate,
        .kept = mpsx_gpu_walk(&kept),
        .summed = mpsx_gpu_walk(&summed),
    };
    slice_rows(planner, &arguments.teams);
    int64_t slices = arguments.teams.slices.value;
    mpsx_gpu_buffer target = mpsx_gpu_bind(out);
    if (slices == 1) {
        return MPSX_GPU_LAUNCH(planner, KERNEL_SUM, team_groups(&arguments.teams), arguments,
                               target, mpsx_gpu_bind(a), mpsx_gpu_bind(b));
    }

    /* The partial sums are (rows, slices), and the same kernel adds them up. */
    mpsx_gpu_buffer partials = mpsx_gpu_reserve(planner, rows * slices * (int64_t)sizeof(float));
    SumArguments finish = arguments;
    finish.a = arguments.out = (Operand){.dtype = FLOAT32};
    finish.b.dtype = ABSENT;
    finish.teams = teams_for(rows, slices, PASS_PER_THREAD);
    finish.summed = mpsx_gpu_walk(&(mpsx_gpu_axes){1, {{slices, {0, 1, 0}}}});
    arguments.accumulate = false;
    arguments.slice_stride = 1;
    int64_t stride = slices;
    for (int32_t i = 0; i < kept.rank; i++) {
        finish.kept.axes[i].strides[1] = arguments.kept.axes[i].strides[0] = stride;
        stride *= kept.at[i].length;
    }
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_SUM, team_groups(&arguments.teams), arguments,
                             partials, mpsx_gpu_bind(a), mpsx_gpu_bind(b)));
    return MPSX_GPU_LAUNCH(planner, KERNEL_SUM, team_groups(&finish.teams), finish, target,
                           partials, partials);
}

static mpsx_status plan_argmax(mpsx_gpu_planner *planner, const mpsx_row_command *row,
                               RowArguments arguments) {
    slice_rows(planner, &arguments.teams);
    int64_t rows = arguments.teams.rows, slices = arguments.teams.slices.value;
    mpsx_gpu_buffer out = mpsx_gpu_bind(&row->out);
    mpsx_gpu_buffer first =
        slices == 1 ? out : mpsx_gpu_reserve(planner, rows * slices * (int64_t)sizeof(Greatest));
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_ARGMAX, team_groups(&arguments.teams), arguments,
                             first, mpsx_gpu_bind(&row->source)));
    if (slices == 1) {
        return MPSX_OK;
    }
    arguments.teams = teams_for(rows, slices, 1);
    return MPSX_GPU_LAUNCH(planner, KERNEL_ARGMAX_FINISH, team_groups(&arguments.teams), arguments,
                           out, first);
}

mpsx_status mpsx_gpu_plan_row(mpsx_gpu_planner *planner, mpsx_op op, const mpsx_row_command *row) {
    const mpsx_view *source = &row->source, *out = &row->out;
    int32_t last = source->rank - 1;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, source->strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(last, source->shape, strides, 1);
    int64_t rows = mpsx_gpu_positions(&axes), length = source->shape[last];
    bool thread_each = lies_across(&axes, source->strides[last]) && rows >= length;
    RowArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .source = mpsx_gpu_operand(source),
        .weight = mpsx_gpu_operand(&row->weight),
        .bias = mpsx_gpu_operand(&row->bias),
        .out_stride = op == MPSX_OP_ARGMAX ? 0 : out->strides[last],
        .source_stride = source->strides[last],
        .weight_stride = row->weight.memory ? row->weight.strides[0] : 0,
        .bias_stride = row->bias.memory ? row->bias.strides[0] : 0,
        .teams = teams_for(rows, length, thread_each ? length : PASS_PER_THREAD),
        .epsilon = row->epsilon,
        .walk = mpsx_gpu_walk(&axes),
    };
    if (op == MPSX_OP_ARGMAX) {
        return plan_argmax(planner, row, arguments);
    }
    mpsx_gpu_kernel_id kernel = op == MPSX_OP_RMS_NORM     ? KERNEL_RMS_NORM
                                : op == MPSX_OP_LAYER_NORM ? KERNEL_LAYER_NORM
                                                           : KERNEL_SOFTMAX;
    return MPSX_GPU_LAUNCH(planner, kernel, team_groups(&arguments.teams), arguments,
                           mpsx_gpu_bind(out), mpsx_gpu_bind(source), mpsx_gpu_bind(&row->weight),
                           mpsx_gpu_bind(&row->bias));
}
