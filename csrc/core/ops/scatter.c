/* Scatter. */
#include "core/ops/common/indexing.h"

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    if (call->out == NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "needs out, the array to write into");
    }
    const mpsx_view *values = mpsx_source(call, 0), *out = &call->out->view;
    MPSX_TRY(mpsx_check_indexing(call, out));
    const mpsx_array *indices = call->sources[1];
    MPSX_TRY(mpsx_check_exact_shape(&indices->view, "indices", 1, &indices->size));
    mpsx_layout indexed = mpsx_layout_of(call->out);
    mpsx_descriptor picked =
        mpsx_picked_shape(call, &indexed, mpsx_axis_of(call->kernel, out->rank));
    MPSX_TRY(mpsx_check_exact_shape(values, "values", picked.rank, picked.shape));
    mpsx_describe_like(out, result);
    result->dtype = values->dtype;
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    if (call->sources[0]->size == 0) {
        return;
    }
    mpsx_layout values = mpsx_layout_of(call->sources[0]);
    if (!mpsx_is_float(values.dtype)) {
        mpsx_prepare_move(lowering, &values, out);
    }
    mpsx_emit_indexed(lowering, call, MPSX_OP_SCATTER, &values, out,
                      mpsx_axis_of(call->kernel, out->rank));
}

static const mpsx_kernel_type type = {
    "Scatter", 2, 2, describe, lower, .updates_out = true,
};

mpsx_status mpsx_kernel_scatter(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&type, &axis, sizeof axis, kernel);
}
