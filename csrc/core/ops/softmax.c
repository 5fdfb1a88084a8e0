/* Softmax and its logarithm. */
#include "core/ops/common/call.h"
#include "core/ops/common/columns.h"
#include "core/ops/common/staging.h"

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const int32_t *axis = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_floats(x, "x"));
    mpsx_describe_like(x, result);
    return mpsx_check_axis(*axis, x->rank, x->shape);
}

static void lower_to(mpsx_op op, mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout x = mpsx_layout_of(call->sources[0]);
    int32_t axis = mpsx_axis_from_start(*(const int32_t *)mpsx_parameters(call->kernel), x.rank);
    mpsx_view_as_rows(&x, out, axis);
    if (mpsx_has_long_columns(lowering->ir, &x)) {
        mpsx_emit_softmax_of_columns(lowering->ir, op == MPSX_OP_LOG_SOFTMAX, &x, out);
    } else {
        mpsx_emit_rows(lowering, op, &x, out);
    }
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    lower_to(MPSX_OP_SOFTMAX, lowering, call, out);
}

static void lower_log(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    lower_to(MPSX_OP_LOG_SOFTMAX, lowering, call, out);
}

static const mpsx_kernel_type type = {"Softmax", 1, 1, describe, lower, .in_place_sources = 1};
static const mpsx_kernel_type log_type = {
    "LogSoftmax", 1, 1, describe, lower_log, .in_place_sources = 1,
};

mpsx_status mpsx_kernel_softmax(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&type, &axis, sizeof axis, kernel);
}

mpsx_status mpsx_kernel_log_softmax(int32_t axis, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&log_type, &axis, sizeof axis, kernel);
}
