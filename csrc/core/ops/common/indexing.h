/* What Gather, its gradient and Scatter share. Their one parameter is an axis, and their second
 * source is the indices. */
#pragma once

#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

static inline int32_t mpsx_axis_of(const mpsx_kernel *kernel, int32_t rank) {
    return mpsx_axis_from_start(*(const int32_t *)mpsx_parameters(kernel), rank);
}

static inline mpsx_status mpsx_check_indexing(const mpsx_call *call, const mpsx_view *indexed) {
    const int32_t *axis = mpsx_parameters(call->kernel);
    MPSX_TRY(mpsx_check_axis(*axis, indexed->rank, indexed->shape));
    MPSX_TRY(mpsx_check_integers(mpsx_source(call, 1), "indices"));
    return mpsx_check_indexable(indexed->shape[mpsx_axis_of(call->kernel, indexed->rank)],
                                call->sources[1]);
}

/* The shape of the indexed array, with one entry of `axis` for each index. */
static inline mpsx_descriptor mpsx_picked_shape(const mpsx_call *call, const mpsx_layout *indexed,
                                                int32_t axis) {
    mpsx_descriptor picked = {.rank = 0};
    mpsx_append_axes(&picked, indexed->rank, indexed->shape);
    picked.shape[axis] = call->sources[1]->size;
    return picked;
}

static inline void mpsx_emit_indexed(mpsx_lowering *lowering, const mpsx_call *call, mpsx_op op,
                                     mpsx_layout *source, mpsx_layout *out, int32_t axis) {
    int64_t length = (op == MPSX_OP_GATHER ? source : out)->shape[axis];
    mpsx_layout indices = mpsx_layout_of(call->sources[1]);
    mpsx_reshape_source(lowering, &indices, 1, &call->sources[1]->size);
    mpsx_layout *both[] = {source, out};
    mpsx_merge_axes(both, 2, axis + 1, out->rank);
    mpsx_command *command = mpsx_emit(lowering->ir, op);
    command->index.axis = mpsx_merge_axes(both, 2, 0, axis);
    command->index.accumulate = call->accumulate;
    mpsx_add_operand(lowering->ir, command, &command->index.out, out,
                     lowering->updates_out ? MPSX_UPDATE : MPSX_WRITE);
    mpsx_add_source(lowering, command, &command->index.source, source);
    mpsx_add_indices(lowering->ir, command, &command->index.indices, &indices, length);
}
