/* Plans gathers, and the gradient of one, which sorts the indices to find their repeats. */
#include "gpu/ops/gather.h"

#include "gpu/base/elements.h"
#include "gpu/ops/ops.h"

/* The axes of `walked`, which is `source` or `out`. The other's stride on the indexed axis is left
 * to `axis_stride`, and the third array counts along that axis. */
static mpsx_gpu_axes indexed_axes(const mpsx_index_command *command, const mpsx_view *walked,
                                  mpsx_gpu_axis *columns, int64_t *axis_stride) {
    int64_t other[MPSX_MAX_RANK], counter[MPSX_MAX_RANK] = {0};
    bool walks_out = walked == &command->out;
    const mpsx_view *indexed = walks_out ? &command->source : &command->out;
    memcpy(other, indexed->strides, (size_t)indexed->rank * sizeof *other);
    *axis_stride = indexed->shape[command->axis] > 1 ? other[command->axis] : 0;
    other[command->axis] = 0;
    counter[command->axis] = 1;

    const int64_t *strides[WALK_ARRAYS] = {walks_out ? walked->strides : other,
                                           walks_out ? other : walked->strides, counter};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(walked->rank, walked->shape, strides, walks_out ? 0 : 1);
    /* A row of a sweep has one index. */
    *columns = mpsx_gpu_take_axis(&axes, axes.at[0].strides[2] == 0 ? 0 : axes.rank);
    return axes;
}

IndexArguments mpsx_gpu_indexed_move(const mpsx_gpu_planner *planner,
                                     const mpsx_index_command *command, const mpsx_view *walked,
                                     int64_t lowest, int64_t length) {
    IndexArguments arguments = {.indices =
                                    mpsx_gpu_indices(planner, &command->indices, lowest, length)};
    mpsx_gpu_axis columns;
    mpsx_gpu_axes axes = indexed_axes(command, walked, &columns, &arguments.axis_stride);
    arguments.copy = mpsx_gpu_move(planner, &command->source, &command->out, axes, columns,
                                   &arguments.axis_stride);
    return arguments;
}

mpsx_status mpsx_gpu_sort_indices(mpsx_gpu_planner *planner, const mpsx_view *view, Indices indices,
                                  mpsx_gpu_buffer *sorted) {
    int64_t groups = mpsx_gpu_groups_for(indices.count),
            bytes = indices.count * (int64_t)sizeof(IndexEntry);
    *sorted = mpsx_gpu_reserve(planner, bytes);
    mpsx_gpu_buffer spare = mpsx_gpu_reserve(planner, groups > 1 ? bytes : 0);
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_SORT_INDICES, groups, indices, *sorted,
                             mpsx_gpu_bind(view), MPSX_GPU_FAULT_BUFFER));
    for (int64_t run = GROUP_THREADS; run < indices.count; run *= MERGED_RUNS) {
        MergeArguments merge = {indices.count, mpsx_gpu_log2_up(run)};
        MPSX_TRY(MPSX_GPU_LAUNCH(planner, KERNEL_MERGE_INDICES, groups, merge, spare, *sorted));
        mpsx_gpu_buffer merged = spare;
        spare = *sorted;
        *sorted = merged;
    }
    return MPSX_OK;
}

mpsx_status mpsx_gpu_gather_from(mpsx_gpu_planner *planner, const mpsx_index_command *gather,
                                 int64_t lowest) {
    int64_t length = gather->source.shape[gather->axis];
    IndexArguments arguments = mpsx_gpu_indexed_move(planner, gather, &gather->out, lowest, length);
    const Rows *rows = &arguments.copy.rows;
    if (arguments.copy.unit > 0 && mpsx_gpu_has_short_rows(rows->sweep.rows, rows->columns)) {
        ElementArguments each =
            mpsx_gpu_element_arguments(&arguments.copy, arguments.indices.stride);
        each.range = arguments.indices.range;
        each.axis_stride = arguments.axis_stride;
        return mpsx_gpu_move_elements(planner, &each, &gather->out, &gather->source,
                                      &gather->indices);
    }
    return MPSX_GPU_LAUNCH(planner, KERNEL_GATHER,
                           mpsx_gpu_sweep_groups(&arguments.copy.rows.sweep), arguments,
                           mpsx_gpu_bind(&gather->out), mpsx_gpu_bind(&gather->source),
                           mpsx_gpu_bind(&gather->indices), MPSX_GPU_FAULT_BUFFER);
}

mpsx_status mpsx_gpu_plan_gather(mpsx_gpu_planner *planner, const mpsx_index_command *gather) {
    return mpsx_gpu_gather_from(planner, gather, -gather->source.shape[gather->axis]);
}

mpsx_status mpsx_gpu_plan_gather_along(mpsx_gpu_planner *planner,
                                       const mpsx_index_command *gather) {
    const mpsx_view *source = &gather->source, *out = &gather->out;
    int64_t length = source->shape[gather->axis], walked[MPSX_MAX_RANK];
    memcpy(walked, source->strides, (size_t)source->rank * sizeof *walked);
    walked[gather->axis] = 0;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, walked, gather->indices.strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(out->rank, out->shape, strides, 0);
    mpsx_gpu_axis columns = mpsx_gpu_take_axis(&axes, 0);
    CopyArguments copy = {.unit = mpsx_item_size(out->dtype),
                          .rows = mpsx_gpu_rows(planner, &axes, columns, 1, 1)};
    ElementArguments arguments = mpsx_gpu_element_arguments(&copy, 1);
    arguments.range = (IndexRange){-length, length, planner->command};
    arguments.axis_stride = length > 1 ? source->strides[gather->axis] : 0;
    return mpsx_gpu_move_elements(planner, &arguments, out, source, &gather->indices);
}

mpsx_status mpsx_gpu_plan_gather_gradient(mpsx_gpu_planner *planner,
                                          const mpsx_index_command *gradient) {
    int64_t length = gradient->out.shape[gradient->axis];
    IndexArguments arguments = {
        .indices = mpsx_gpu_indices(planner, &gradient->indices, -length, length),
        .accumulate = gradient->accumulate,
        .copy.source = mpsx_gpu_operand(&gradient->source),
        .copy.out = mpsx_gpu_operand(&gradient->out),
    };
    mpsx_gpu_axis columns;
    mpsx_gpu_axes axes = indexed_axes(gradient, &gradient->out, &columns, &arguments.axis_stride);
    arguments.copy.rows = mpsx_gpu_rows(planner, &axes, columns, FLOAT_RUN, FLOAT_RUNS_PER_THREAD);
    mpsx_gpu_buffer sorted;
    MPSX_TRY(mpsx_gpu_sort_indices(planner, &gradient->indices, arguments.indices, &sorted));
    return MPSX_GPU_LAUNCH(planner, KERNEL_GATHER_GRADIENT,
                           mpsx_gpu_sweep_groups(&arguments.copy.rows.sweep), arguments,
                           mpsx_gpu_bind(&gradient->out), mpsx_gpu_bind(&gradient->source), sorted);
}

mpsx_status mpsx_gpu_plan_index_check(const mpsx_view *indices, int64_t length, mpsx_gpu_buffer out,
                                      int64_t index, const mpsx_gpu_target *target) {
    mpsx_gpu_planner planner = {.target = target, .command = index, .emits = true};
    Indices arguments = mpsx_gpu_indices(&planner, indices, -length, length);
    return MPSX_GPU_LAUNCH(&planner, KERNEL_CHECK_INDICES, mpsx_gpu_groups_for(arguments.count),
                           arguments, out, mpsx_gpu_bind(indices), MPSX_GPU_FAULT_BUFFER);
}

mpsx_status mpsx_gpu_plan_clear_faulted(const mpsx_view *indices, int64_t length,
                                        const mpsx_view *slices, const mpsx_gpu_target *target) {
    mpsx_gpu_planner planner = {.target = target, .emits = true};
    ClearArguments arguments = {
        .indices = mpsx_gpu_indices(&planner, indices, -length, length),
        .out = mpsx_gpu_operand(slices),
        .outer = slices->shape[0],
        .inner = slices->shape[2] * mpsx_item_size(slices->dtype),
    };
    return MPSX_GPU_LAUNCH(&planner, KERNEL_CLEAR_FAULTED,
                           mpsx_gpu_groups_for(arguments.indices.count * SIMD_LANES), arguments,
                           mpsx_gpu_bind(slices), mpsx_gpu_bind(indices));
}
