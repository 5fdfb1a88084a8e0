/* Gathers, and the gradient of one. */
#include "core/ops/common/indexing.h"

static mpsx_status describe_gather(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_view *data = mpsx_source(call, 0), *indices = mpsx_source(call, 1);
    MPSX_TRY(mpsx_check_indexing(call, data));
    MPSX_TRY(mpsx_check_rank(data->rank - 1 + indices->rank));
    int32_t axis = mpsx_axis_of(call->kernel, data->rank);
    result->dtype = data->dtype;
    mpsx_append_axes(result, axis, data->shape);
    mpsx_append_axes(result, indices->rank, indices->shape);
    mpsx_append_axes(result, data->rank - axis - 1, data->shape + axis + 1);
    return MPSX_OK;
}

static bool has_rows_of_whole_bytes(const mpsx_layout *layout) {
    int32_t last = layout->rank - 1;
    bool is_whole = layout->shape[last] % 2 == 0 && layout->strides[last] == 1;
    for (int32_t axis = 0; axis < last; axis++) {
        is_whole &= layout->shape[axis] == 1 || layout->strides[axis] % 2 == 0;
    }
    return is_whole;
}

static void view_as_bytes(mpsx_layout *layout) {
    layout->dtype = MPSX_UINT8;
    layout->shape[layout->rank - 1] /= 2;
    for (int32_t axis = 0; axis < layout->rank - 1; axis++) {
        layout->strides[axis] /= 2;
    }
}

static void lower_gather(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout data = mpsx_layout_of(call->sources[0]);
    int32_t axis = mpsx_axis_of(call->kernel, data.rank);
    /* Gathering bytes avoids unpacking a whole 4-bit table to read a few rows. */
    if (mpsx_is_4bit(data.dtype) && axis < data.rank - 1 && has_rows_of_whole_bytes(&data) &&
        has_rows_of_whole_bytes(out)) {
        view_as_bytes(&data);
        view_as_bytes(out);
    }
    mpsx_prepare_move(lowering, &data, out);
    mpsx_descriptor picked = mpsx_picked_shape(call, &data, axis);
    mpsx_reshape_out(lowering, out, picked.rank, picked.shape);
    mpsx_emit_indexed(lowering, call, MPSX_OP_GATHER, &data, out, axis);
}

static const mpsx_kernel_type gather_type = {"Gather", 2, 2, describe_gather,
                                             .lower = lower_gather};

mpsx_status mpsx_kernel_gather(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&gather_type, &axis, sizeof axis, kernel);
}

static mpsx_status describe_along(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_view *data = mpsx_source(call, 0), *indices = mpsx_source(call, 1);
    MPSX_TRY(mpsx_check_indexing(call, data));
    int32_t axis = mpsx_axis_of(call->kernel, data->rank);
    mpsx_describe_like(data, result);
    result->shape[axis] = 1;
    if (indices->rank != data->rank ||
        !mpsx_broadcast_with(result, indices->rank, indices->shape)) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "shapes %s and %s must have one rank, and broadcast beside axis %" PRId32,
                         mpsx_view_shape_text(data).text, mpsx_view_shape_text(indices).text, axis);
    }
    return MPSX_OK;
}

static void lower_along(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout data = mpsx_layout_of(call->sources[0]), indices = mpsx_layout_of(call->sources[1]);
    int32_t axis = mpsx_axis_of(call->kernel, data.rank);
    mpsx_prepare_move(lowering, &data, out);
    mpsx_layout lines = *out, *all[] = {out, &data, &indices};
    lines.shape[axis] = data.shape[axis];
    mpsx_broadcast(&data, lines.rank, lines.shape);
    mpsx_broadcast(&indices, out->rank, out->shape);
    mpsx_merge_axes(all, 3, axis + 1, out->rank);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_GATHER_ALONG);
    command->index.axis = mpsx_merge_axes(all, 3, 0, axis);
    command->index.accumulate = false;
    mpsx_add_result(lowering, command, &command->index.out, out);
    mpsx_add_source(lowering, command, &command->index.source, &data);
    mpsx_add_indices(lowering->ir, command, &command->index.indices, &indices, lines.shape[axis]);
}

static const mpsx_kernel_type along_type = {"GatherAlong", 2, 2, describe_along,
                                            .lower = lower_along};

mpsx_status mpsx_kernel_gather_along(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&along_type, &axis, sizeof axis, kernel);
}

static void lower_gradient(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    int32_t axis = mpsx_axis_of(call->forward, out->rank);
    mpsx_layout gradient = mpsx_layout_of(call->gradient);
    mpsx_descriptor picked = mpsx_picked_shape(call, out, axis);
    mpsx_reshape_source(lowering, &gradient, picked.rank, picked.shape);
    mpsx_emit_indexed(lowering, call, MPSX_OP_GATHER_GRADIENT, &gradient, out, axis);
}

const mpsx_kernel_type mpsx_gather_gradient_type = {
    "GatherGradient",
    .lower = lower_gradient,
    .forward = &gather_type,
};
