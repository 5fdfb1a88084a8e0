/* Softmax. */
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const int32_t *axis = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_floats(x, "x"));
    mpsx_describe_like(x, result);
    return mpsx_check_axis(*axis, x->rank, x->shape);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout x = mpsx_layout_of(call->sources[0]);
    int32_t axis = mpsx_axis_from_start(*(const int32_t *)mpsx_parameters(call->kernel), x.rank);
    mpsx_move_axis(&x, axis, x.rank - 1);
    mpsx_move_axis(out, axis, x.rank - 1);
    mpsx_emit_rows(lowering, MPSX_OP_SOFTMAX, &x, out);
}

static const mpsx_kernel_type type = {"Softmax", 1, 1, describe, lower, .in_place_sources = 1};

mpsx_status mpsx_kernel_softmax(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&type, &axis, sizeof axis, kernel);
}
