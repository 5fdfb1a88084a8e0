/* The reductions of core/base/reduction_table.h. */
#include "core/ops/common/call.h"
#include "core/ops/common/operands.h"

typedef struct {
    mpsx_reduction reduction;
    bool takes_all, keep_axes;
    int32_t axis_count, axes[MPSX_MAX_RANK];
} parameters;

/* Sets a bit for each axis of `x` that is reduced. */
static mpsx_status find_axes(const parameters *self, const mpsx_view *x, uint32_t *reduced) {
    *reduced = self->takes_all ? UINT32_MAX : 0;
    for (int32_t i = 0; i < self->axis_count; i++) {
        MPSX_TRY(mpsx_check_axis(self->axes[i], x->rank, x->shape));
        int32_t axis = mpsx_axis_from_start(self->axes[i], x->rank);
        if (*reduced >> axis & 1) {
            return mpsx_fail(MPSX_ERROR_VALUE, "axis %" PRId32 " is repeated", axis);
        }
        *reduced |= 1u << axis;
    }
    return MPSX_OK;
}

static mpsx_dtype result_dtype(mpsx_reduction reduction, mpsx_dtype source) {
    switch (mpsx_reductions[reduction].kind) {
    case MPSX_GIVES_ELEMENT:
        break;
    case MPSX_GIVES_TOTAL:
        return mpsx_is_float(source)                    ? source
               : mpsx_is_of_kind(source, MPSX_UNSIGNED) ? MPSX_UINT64
                                                        : MPSX_INT64;
    case MPSX_GIVES_AVERAGE:
        return mpsx_is_float(source) ? source : MPSX_FLOAT32;
    case MPSX_GIVES_TRUTH:
        return MPSX_BOOL;
    }
    return mpsx_unpacked_dtype(source);
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    uint32_t reduced;
    MPSX_TRY(find_axes(self, x, &reduced));
    result->dtype = result_dtype(self->reduction, x->dtype);
    for (int32_t axis = 0; axis < x->rank; axis++) {
        if (!(reduced >> axis & 1)) {
            result->shape[result->rank++] = x->shape[axis];
        } else if (x->shape[axis] == 0 && isinf(mpsx_reductions[self->reduction].identity)) {
            return mpsx_fail(MPSX_ERROR_VALUE, "axis %" PRId32 " of shape %s is empty", axis,
                             mpsx_view_shape_text(x).text);
        } else if (self->keep_axes) {
            result->shape[result->rank++] = 1;
        }
    }
    return MPSX_OK;
}

static void emit_joins(mpsx_lowering *lowering, const mpsx_call *call, const mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    mpsx_expression terms;
    mpsx_expression_start(&terms, out);
    if (call->sources[0]->size == 0) {
        mpsx_expression_constant(&terms, out->dtype,
                                 mpsx_reduction_identity(self->reduction, out->dtype));
        mpsx_emit_map(lowering->ir, &terms);
        return;
    }
    uint32_t reduced;
    find_axes(self, x, &reduced);
    for (int32_t axis = 0; axis < x->rank && !self->keep_axes; axis++) {
        if (reduced >> axis & 1) {
            mpsx_insert_axis(&terms.out, axis);
        }
    }
    mpsx_broadcast(&terms.out, x->rank, x->shape);
    mpsx_add_argument(lowering, &terms, x, out->dtype);
    mpsx_emit_reduction(lowering->ir, &terms, self->reduction);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    if (mpsx_reductions[self->reduction].kind != MPSX_GIVES_AVERAGE) {
        emit_joins(lowering, call, out);
        return;
    }
    mpsx_layout sums = mpsx_new_temporary(lowering->ir, MPSX_FLOAT32, out->rank, out->shape);
    emit_joins(lowering, call, &sums);
    int64_t count = call->sources[0]->size / mpsx_layout_size(out);
    mpsx_expression mean;
    mpsx_expression_start(&mean, out);
    mpsx_view view = mpsx_layout_view(&sums);
    int32_t arguments[2] = {mpsx_expression_source(&mean, &view)};
    arguments[1] = mpsx_expression_constant(&mean, MPSX_FLOAT32, mpsx_float_to_bits((float)count));
    mpsx_expression_apply(&mean, MPSX_DIVIDE, out->dtype, 2, arguments);
    mpsx_emit_map(lowering->ir, &mean);
}

#define X(ID, name, ...) [MPSX_REDUCE_##ID] = {name, 1, 1, describe, .lower = lower},
static const mpsx_kernel_type types[] = {MPSX_REDUCTION_TABLE(X)};
#undef X

mpsx_status mpsx_kernel_reduce(mpsx_reduction reduction, const int32_t *axes, int32_t axis_count,
                               bool keep_axes, mpsx_kernel **kernel) {
    parameters self = {reduction, axes == NULL, keep_axes,
                       .axis_count = axes != NULL ? axis_count : 0};
    switch ((enum mpsx_reductions)reduction) {
#define X(ID, ...) case MPSX_REDUCE_##ID:
        MPSX_REDUCTION_TABLE(X)
#undef X
        MPSX_TRY_FOR(&types[reduction], mpsx_check_rank(self.axis_count));
        for (int32_t i = 0; i < self.axis_count; i++) {
            self.axes[i] = axes[i];
        }
        return mpsx_kernel_create(&types[reduction], &self, sizeof self, kernel);
    }
    return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_reduction", reduction);
}
