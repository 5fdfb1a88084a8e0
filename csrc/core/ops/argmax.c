/* ArgMax and ArgMin. */
#include "core/ir/target.h"
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

typedef struct {
    int32_t axis;
    bool keep_axis, seeks_least;
} parameters;

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_axis(self->axis, x->rank, x->shape));
    mpsx_describe_like(x, result);
    int32_t axis = mpsx_axis_from_start(self->axis, x->rank);
    if (x->shape[axis] == 0) {
        return mpsx_fail(MPSX_ERROR_VALUE, "axis %" PRId32 " of shape %s is empty", self->axis,
                         mpsx_view_shape_text(x).text);
    }
    bool is_narrow =
        call->out != NULL && call->out->view.dtype == MPSX_INT32 && x->shape[axis] - 1 <= INT32_MAX;
    result->dtype = is_narrow ? MPSX_INT32 : MPSX_INT64;
    result->shape[axis] = 1;
    result->rank = axis + self->keep_axis;
    mpsx_append_axes(result, x->rank - axis - 1, x->shape + axis + 1);
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_layout x = mpsx_layout_of(call->sources[0]);
    if ((x.dtype == MPSX_BOOL && !lowering->ir->device->target->searches_bools) ||
        mpsx_is_4bit(x.dtype)) {
        mpsx_stage_source(lowering, &x, MPSX_INT8);
    }
    int32_t axis = mpsx_axis_from_start(self->axis, x.rank);
    mpsx_move_axis(&x, axis, x.rank - 1);
    if (self->keep_axis) {
        mpsx_remove_axis(out, axis);
    }
    mpsx_emit_rows(lowering, MPSX_OP_ARGMAX, &x, out)->row.seeks_least = self->seeks_least;
}

static const mpsx_kernel_type argmax = {"ArgMax", 1, 1, describe, .lower = lower};
static const mpsx_kernel_type argmin = {"ArgMin", 1, 1, describe, .lower = lower};

mpsx_status mpsx_kernel_argmax(int32_t axis, bool keep_axis, mpsx_kernel **kernel) {
    parameters self = {axis, keep_axis, false};
    return mpsx_kernel_create(&argmax, &self, sizeof self, kernel);
}

mpsx_status mpsx_kernel_argmin(int32_t axis, bool keep_axis, mpsx_kernel **kernel) {
    parameters self = {axis, keep_axis, true};
    return mpsx_kernel_create(&argmin, &self, sizeof self, kernel);
}
