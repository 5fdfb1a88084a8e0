/* Gives a call's arrays the layouts that its command needs. To stage an array is to pass it through
 * a contiguous temporary. */
#pragma once

#include "core/ir/ir.h"
#include "core/ops/common/kernel.h"

enum { MPSX_MAX_STAGED_OUTS = 3 }; /* for an overlap, then a dtype, then a shape */

/* The state of the call that is being lowered. */
struct mpsx_lowering {
    mpsx_ir *ir;
    bool updates_out;
    int32_t staged_count;
    struct {
        mpsx_layout temporary, out;
    } staged[MPSX_MAX_STAGED_OUTS];
};

static inline mpsx_layout mpsx_layout_of(const mpsx_array *array) {
    mpsx_layout layout;
    mpsx_layout_load(&layout, &array->view);
    return layout;
}

/* Each sets one of a command's views, as mpsx_add_operand does. */
static inline void mpsx_add_source(mpsx_lowering *lowering, mpsx_command *command, mpsx_view *view,
                                   const mpsx_layout *layout) {
    mpsx_add_operand(lowering->ir, command, view, layout, MPSX_READ);
}

static inline void mpsx_add_result(mpsx_lowering *lowering, mpsx_command *command, mpsx_view *view,
                                   const mpsx_layout *layout) {
    mpsx_add_operand(lowering->ir, command, view, layout, MPSX_WRITE);
}

/* Does nothing for an empty shape. */
void mpsx_emit_copy(mpsx_lowering *lowering, const mpsx_layout *source, const mpsx_layout *out);

/* Replaces a source with a contiguous copy. */
void mpsx_stage_source(mpsx_lowering *lowering, mpsx_layout *source, mpsx_dtype dtype);
/* Replaces a destination with a temporary, which is copied to it at the end of the call. If the
 * call updates its destination, the temporary starts as a copy of it. */
void mpsx_stage_out(mpsx_lowering *lowering, mpsx_layout *out, mpsx_dtype dtype);

/* Each reshapes a layout, and stages it if its strides do not allow that. */
void mpsx_reshape_source(mpsx_lowering *lowering, mpsx_layout *source, int32_t rank,
                         const int64_t *shape);
void mpsx_reshape_out(mpsx_lowering *lowering, mpsx_layout *out, int32_t rank,
                      const int64_t *shape);

/* For ops that move elements bit for bit: stages either side until both have one unpacked dtype. */
void mpsx_prepare_move(mpsx_lowering *lowering, mpsx_layout *source, mpsx_layout *out);

/* Moves an axis of both to the end, and merges the others, of which it leaves at least one. */
void mpsx_view_as_rows(mpsx_layout *x, mpsx_layout *out, int32_t axis);

/* Emits an op on the last axis of `x`, with no weight or bias yet. */
mpsx_command *mpsx_emit_rows(mpsx_lowering *lowering, mpsx_op op, mpsx_layout *x, mpsx_layout *out);
