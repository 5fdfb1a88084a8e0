/* The reductions of core/base/reduction_table.h. */
#include "core/ops/reduce.h"

#include <math.h>

#include "core/base/reduction_table.h"
#include "core/ops/common/call.h"

static const struct {
    float identity;
    bool may_be_empty;
} reductions[] = {
#define X(ID, name, identity, may_be_empty, ...) [MPSX_REDUCE_##ID] = {identity, may_be_empty},
    MPSX_REDUCTION_TABLE(X)
#undef X
};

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

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    uint32_t reduced;
    MPSX_TRY(mpsx_check_floats(x, "x"));
    MPSX_TRY(find_axes(self, x, &reduced));
    result->dtype = x->dtype;
    for (int32_t axis = 0; axis < x->rank; axis++) {
        if (!(reduced >> axis & 1)) {
            result->shape[result->rank++] = x->shape[axis];
        } else if (x->shape[axis] == 0 && !reductions[self->reduction].may_be_empty) {
            return mpsx_fail(MPSX_ERROR_VALUE, "axis %" PRId32 " of shape %s is empty", axis,
                             mpsx_view_shape_text(x).text);
        } else if (self->keep_axes) {
            result->shape[result->rank++] = 1;
        }
    }
    return MPSX_OK;
}

void mpsx_emit_reduce(mpsx_lowering *lowering, mpsx_reduction reduction, mpsx_layout *a,
                      mpsx_layout *b, mpsx_layout *out) {
    int32_t rank = a->rank;
    mpsx_broadcast(b, rank, a->shape);
    while (out->rank < rank) {
        mpsx_insert_axis(out, 0);
    }
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        if (out->shape[axis] == 1) {
            mpsx_move_axis(a, axis, out->rank - 1);
            mpsx_move_axis(b, axis, out->rank - 1);
            mpsx_remove_axis(out, axis);
        }
    }
    mpsx_layout *all[] = {a, b, out};
    mpsx_merge_axes(all, 2, out->rank, rank);
    if (a->rank == MPSX_MAX_RANK && out->rank == 0) {
        /* There is no room for the axis that `out` needs until some are joined. */
        int64_t size = mpsx_layout_size(a);
        mpsx_reshape_source(lowering, a, 1, &size);
        mpsx_reshape_source(lowering, b, 1, &size);
    }
    mpsx_merge_leading_axes(all, 3, out->rank);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_REDUCE);
    command->reduce.reduction = reduction;
    command->reduce.accumulate = lowering->updates_out;
    mpsx_add_operand(lowering->ir, command, &command->reduce.out, out,
                     lowering->updates_out ? MPSX_UPDATE : MPSX_WRITE);
    mpsx_add_source(lowering, command, &command->reduce.a, a);
    mpsx_add_source(lowering, command, &command->reduce.b, b);
}

static void fill(mpsx_lowering *lowering, float value, const mpsx_layout *out) {
    mpsx_layout constant;
    float *element = mpsx_constant(lowering->ir, MPSX_FLOAT32, 1, &constant);
    if (element != NULL) {
        *element = value;
    }
    mpsx_remove_axis(&constant, 0);
    mpsx_broadcast(&constant, out->rank, out->shape);
    mpsx_emit_copy(lowering, &constant, out);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    if (call->sources[0]->size == 0) {
        fill(lowering, reductions[self->reduction].identity, out);
        return;
    }
    mpsx_layout x = mpsx_layout_of(call->sources[0]);
    uint32_t reduced;
    find_axes(self, mpsx_source(call, 0), &reduced);
    for (int32_t axis = 0; axis < x.rank && !self->keep_axes; axis++) {
        if (reduced >> axis & 1) {
            mpsx_insert_axis(out, axis);
        }
    }
    mpsx_emit_reduce(lowering, self->reduction, &x, &(mpsx_layout){0}, out);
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
