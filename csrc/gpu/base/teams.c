#include "gpu/base/teams.h"

#include <stdlib.h>

int64_t mpsx_gpu_team_groups(const Teams *teams) {
    return mpsx_divide_up(teams->rows * teams->slices.value << teams->team_shift, GROUP_THREADS);
}

Teams mpsx_gpu_teams(int64_t rows, int64_t length, int64_t per_thread) {
    int64_t shift = mpsx_gpu_log2_up(mpsx_divide_up(length, per_thread));
    return (Teams){
        .rows = rows,
        .length = length,
        .slice_length = length,
        .team_shift = mpsx_min(shift, mpsx_gpu_log2_up(GROUP_THREADS)),
        .slices = mpsx_gpu_divisor(1),
        .across = mpsx_gpu_divisor(rows),
    };
}

bool mpsx_gpu_lies_across(const mpsx_gpu_axes *rows, int64_t stride) {
    return rows->rank > 0 && rows->at[0].length >= SIMD_LANES && rows->at[0].strides[1] != 0 &&
           llabs(rows->at[0].strides[1]) < llabs(stride);
}

void mpsx_gpu_slice_rows(const mpsx_gpu_planner *planner, Teams *teams) {
    int64_t pass = MPSX_GPU_PASS_PER_THREAD << teams->team_shift;
    int64_t slices = mpsx_gpu_slices(planner, mpsx_gpu_team_groups(teams), teams->length, pass);
    /* A lone thread may have to merge all of its row's slices. */
    while (teams->team_shift == 0 && slices * slices > teams->length) {
        slices = (slices + 1) / 2;
    }
    teams->slice_length = mpsx_round_up(mpsx_divide_up(teams->length, slices), pass);
    teams->slices = mpsx_gpu_divisor(mpsx_divide_up(teams->length, teams->slice_length));
}

RowArguments mpsx_gpu_row_arguments(const mpsx_row_command *row) {
    const mpsx_view *source = &row->source, *out = &row->out;
    int32_t last = source->rank - 1;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, source->strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(last, source->shape, strides, 1);
    int64_t rows = mpsx_gpu_positions(&axes), length = source->shape[last];
    bool thread_each = mpsx_gpu_lies_across(&axes, source->strides[last]);
    return (RowArguments){
        .out = mpsx_gpu_operand(out),
        .source = mpsx_gpu_operand(source),
        .weight = mpsx_gpu_operand(&row->weight),
        .bias = mpsx_gpu_operand(&row->bias),
        .out_stride = out->rank > last ? out->strides[last] : 0,
        .source_stride = source->strides[last],
        .weight_stride = row->weight.memory ? row->weight.strides[0] : 0,
        .bias_stride = row->bias.memory ? row->bias.strides[0] : 0,
        .teams = mpsx_gpu_teams(rows, length, thread_each ? length : MPSX_GPU_PASS_PER_THREAD),
        .epsilon = row->epsilon,
        .walk = mpsx_gpu_walk(&axes),
    };
}
