/* Gather, and the two ops that go the other way: its gradient, and Scatter. */
#include "core/call.h"
#include "core/lowering.h"

static int32_t axis_of(const mpsx_kernel *kernel, int32_t rank) {
    return mpsx_axis_from_start(*(const int32_t *)mpsx_parameters(kernel), rank);
}

static inline mpsx_status check_indexing(const mpsx_call *call, const mpsx_view *indexed) {
    const int32_t *axis = mpsx_parameters(call->kernel);
    MPSX_TRY(mpsx_check_axis(*axis, indexed->rank, indexed->shape));
    MPSX_TRY(mpsx_check_integers(mpsx_source(call, 1), "indices"));
    return mpsx_check_indexable(indexed->shape[axis_of(call->kernel, indexed->rank)],
                                call->sources[1]);
}

/* The shape of the indexed array, with one entry of `axis` for each index. */
static mpsx_descriptor picked_shape(const mpsx_call *call, const mpsx_layout *indexed,
                                    int32_t axis) {
    mpsx_descriptor picked = {.rank = 0};
    mpsx_append_axes(&picked, indexed->rank, indexed->shape);
    picked.shape[axis] = call->sources[1]->size;
    return picked;
}

static void emit(mpsx_lowering *lowering, const mpsx_call *call, mpsx_op op, mpsx_layout *source,
                 mpsx_layout *out, int32_t axis) {
    mpsx_layout indices = mpsx_layout_of(call->sources[1]);
    mpsx_reshape_source(lowering, &indices, 1, &call->sources[1]->size);
    mpsx_layout *both[] = {source, out};
    mpsx_merge_axes(both, 2, axis + 1, out->rank);
    axis = mpsx_merge_axes(both, 2, 0, axis);
    mpsx_emit(lowering, op)->index = (mpsx_index_command){
        .source = mpsx_keep(lowering, source),
        .indices = mpsx_keep(lowering, &indices),
        .out = mpsx_keep(lowering, out),
        .axis = axis,
        .accumulate = call->accumulate,
    };
}

static mpsx_status describe_gather(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_view *data = mpsx_source(call, 0), *indices = mpsx_source(call, 1);
    MPSX_TRY(check_indexing(call, data));
    MPSX_TRY(mpsx_check_rank(data->rank - 1 + indices->rank));
    int32_t axis = axis_of(call->kernel, data->rank);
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
    int32_t axis = axis_of(call->kernel, data.rank);
    /* This spares a 4-bit table from being unpacked whole for the sake of a few rows. */
    if (mpsx_is_4bit(data.dtype) && axis < data.rank - 1 && has_rows_of_whole_bytes(&data) &&
        has_rows_of_whole_bytes(out)) {
        view_as_bytes(&data);
        view_as_bytes(out);
    }
    mpsx_prepare_move(lowering, &data, out);
    mpsx_descriptor picked = picked_shape(call, &data, axis);
    mpsx_reshape_out(lowering, out, picked.rank, picked.shape);
    emit(lowering, call, MPSX_OP_GATHER, &data, out, axis);
}

static const mpsx_kernel_type gather_type = {"Gather", 2, 2, describe_gather,
                                             .lower = lower_gather};

mpsx_status mpsx_kernel_gather(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&gather_type, &axis, sizeof axis, kernel);
}

static void lower_gradient(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    int32_t axis = axis_of(call->forward, out->rank);
    mpsx_layout gradient = mpsx_layout_of(call->gradient);
    mpsx_descriptor picked = picked_shape(call, out, axis);
    mpsx_reshape_source(lowering, &gradient, picked.rank, picked.shape);
    emit(lowering, call, MPSX_OP_GATHER_GRADIENT, &gradient, out, axis);
}

const mpsx_kernel_type mpsx_gather_gradient_type = {
    "GatherGradient",
    .lower = lower_gradient,
    .forward = &gather_type,
};

static mpsx_status describe_scatter(const mpsx_call *call, mpsx_descriptor *result) {
    if (call->out == NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "needs out, the array to write into");
    }
    const mpsx_view *values = mpsx_source(call, 0), *out = &call->out->view;
    MPSX_TRY(check_indexing(call, out));
    const mpsx_array *indices = call->sources[1];
    MPSX_TRY(mpsx_check_exact_shape(&indices->view, "indices", 1, &indices->size));
    mpsx_layout indexed = mpsx_layout_of(call->out);
    mpsx_descriptor picked = picked_shape(call, &indexed, axis_of(call->kernel, out->rank));
    MPSX_TRY(mpsx_check_exact_shape(values, "values", picked.rank, picked.shape));
    mpsx_describe_like(out, result);
    result->dtype = values->dtype;
    return MPSX_OK;
}

static void lower_scatter(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    if (call->sources[0]->size == 0) {
        return;
    }
    mpsx_layout values = mpsx_layout_of(call->sources[0]);
    if (!mpsx_is_float(values.dtype)) {
        mpsx_prepare_move(lowering, &values, out);
    }
    emit(lowering, call, MPSX_OP_SCATTER, &values, out, axis_of(call->kernel, out->rank));
}

static const mpsx_kernel_type scatter_type = {
    "Scatter", 2, 2, describe_scatter, lower_scatter, .updates_out = true,
};

mpsx_status mpsx_kernel_scatter(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&scatter_type, &axis, sizeof axis, kernel);
}
