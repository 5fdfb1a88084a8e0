/* Running sums and products. */
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

typedef struct {
    int32_t axis;
    bool multiplies, includes_initial;
} parameters;

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_unpacked(x, "x"));
    MPSX_TRY(mpsx_check_axis(self->axis, x->rank, x->shape));
    mpsx_describe_like(x, result);
    result->shape[mpsx_axis_from_start(self->axis, x->rank)] += self->includes_initial;
    if (mpsx_is_float(x->dtype)) {
        return MPSX_OK;
    }
    if (call->out != NULL && mpsx_is_integer(call->out->view.dtype)) {
        result->dtype = call->out->view.dtype;
    } else {
        result->dtype = mpsx_is_of_kind(x->dtype, MPSX_UNSIGNED) ? MPSX_UINT64 : MPSX_INT64;
    }
    return MPSX_OK;
}

static void fill(mpsx_lowering *lowering, const mpsx_layout *out, uint8_t value) {
    mpsx_layout constant;
    uint8_t *byte = mpsx_constant(lowering->ir, MPSX_UINT8, 1, &constant);
    if (byte != NULL) {
        *byte = value;
        mpsx_broadcast(&constant, out->rank, out->shape);
        mpsx_emit_copy(lowering, &constant, out);
    }
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_layout x = mpsx_layout_of(call->sources[0]);
    int32_t axis = mpsx_axis_from_start(self->axis, x.rank);
    if (self->includes_initial) {
        mpsx_layout initial = *out;
        mpsx_narrow_axis(&initial, axis, 0, 1, 1);
        fill(lowering, &initial, self->multiplies);
        mpsx_narrow_axis(out, axis, 1, 1, x.shape[axis]);
    }
    if (x.shape[axis] == 0) {
        return;
    }
    mpsx_view_as_rows(&x, out, axis);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_SCAN);
    mpsx_add_result(lowering, command, &command->scan.out, out);
    mpsx_add_source(lowering, command, &command->scan.source, &x);
    command->scan.multiplies = self->multiplies;
}

static const mpsx_kernel_type types[] = {
    [MPSX_SCAN_SUM] = {"CumulativeSum", 1, 1, describe, .lower = lower},
    [MPSX_SCAN_PRODUCT] = {"CumulativeProd", 1, 1, describe, .lower = lower},
};

mpsx_status mpsx_kernel_scan(mpsx_scan scan, int32_t axis, bool includes_initial,
                             mpsx_kernel **kernel) {
    if (scan != MPSX_SCAN_SUM && scan != MPSX_SCAN_PRODUCT) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_scan", scan);
    }
    parameters self = {axis, scan == MPSX_SCAN_PRODUCT, includes_initial};
    return mpsx_kernel_create(&types[scan], &self, sizeof self, kernel);
}
