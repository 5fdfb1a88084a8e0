/* Plans argmax. */
#include <stdlib.h>

#include "gpu/base/teams.h"
#include "gpu/ops/ops.h"

/* From this size, a kernel that is generated for the layout repays its compilation. */
#define FEWEST_REDUCED (1 << 20)

static bool suits_reduction(const mpsx_row_command *row) {
    int64_t length = row->source.shape[row->source.rank - 1];
    return mpsx_view_size(&row->source) >= FEWEST_REDUCED && length > 1 && length < INT32_MAX &&
           mpsx_bits(row->source.dtype) <= 32 && row->out.dtype == MPSX_INT64;
}

static mpsx_status plan_as_reduction(mpsx_gpu_planner *planner, const mpsx_row_command *row) {
    mpsx_view source = row->source, out = row->out;
    int64_t shape[MPSX_MAX_RANK], strides[2][MPSX_MAX_RANK];
    int32_t rank = 0;
    /* The source's densest axis goes last. */
    for (int32_t axis = 0; axis < source.rank; axis++) {
        if (source.shape[axis] == 1) {
            continue;
        }
        int32_t place = rank++;
        for (; place > 0 && llabs(strides[1][place - 1]) < llabs(source.strides[axis]); place--) {
            shape[place] = shape[place - 1];
            strides[0][place] = strides[0][place - 1];
            strides[1][place] = strides[1][place - 1];
        }
        shape[place] = source.shape[axis];
        strides[0][place] = axis < source.rank - 1 ? out.strides[axis] : 0;
        strides[1][place] = source.strides[axis];
    }
    out.dtype = MPSX_UINT64;
    out.rank = source.rank = rank;
    out.shape = source.shape = shape;
    out.strides = strides[0];
    source.strides = strides[1];
    mpsx_expression_command maximum = {out,
                                       &source,
                                       &(mpsx_node){MPSX_NODE_SOURCE, source.dtype, 0, {0}},
                                       .source_count = 1,
                                       .node_count = 1,
                                       .reduction = MPSX_REDUCE_MAX};
    return mpsx_gpu_reduce(planner, &maximum, true, row->seeks_least);
}

mpsx_status mpsx_gpu_plan_argmax(mpsx_gpu_planner *planner, const mpsx_row_command *row) {
    if (suits_reduction(row)) {
        return plan_as_reduction(planner, row);
    }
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
