#include "core/ops/common/staging.h"

void mpsx_emit_copy(mpsx_lowering *lowering, const mpsx_layout *source, const mpsx_layout *out) {
    if (mpsx_layout_size(out) > 0) {
        mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_COPY);
        mpsx_add_copy(lowering->ir, command, &command->copy, *source, *out);
    }
}

void mpsx_stage_source(mpsx_lowering *lowering, mpsx_layout *source, mpsx_dtype dtype) {
    mpsx_layout temporary = mpsx_new_temporary(lowering->ir, dtype, source->rank, source->shape);
    mpsx_emit_copy(lowering, source, &temporary);
    *source = temporary;
}

void mpsx_stage_out(mpsx_lowering *lowering, mpsx_layout *out, mpsx_dtype dtype) {
    mpsx_layout temporary = mpsx_new_temporary(lowering->ir, dtype, out->rank, out->shape);
    if (lowering->updates_out) {
        mpsx_emit_copy(lowering, out, &temporary);
    }
    lowering->staged[lowering->staged_count].temporary = temporary;
    lowering->staged[lowering->staged_count++].out = *out;
    *out = temporary;
}

void mpsx_reshape_source(mpsx_lowering *lowering, mpsx_layout *source, int32_t rank,
                         const int64_t *shape) {
    if (!mpsx_try_reshape(source, rank, shape)) {
        mpsx_stage_source(lowering, source, mpsx_unpacked_dtype(source->dtype));
        mpsx_try_reshape(source, rank, shape);
    }
}

void mpsx_reshape_out(mpsx_lowering *lowering, mpsx_layout *out, int32_t rank,
                      const int64_t *shape) {
    /* The new rows of a 4-bit array might start in the middle of a byte. */
    if (mpsx_is_4bit(out->dtype) || !mpsx_try_reshape(out, rank, shape)) {
        mpsx_stage_out(lowering, out, mpsx_unpacked_dtype(out->dtype));
        mpsx_try_reshape(out, rank, shape);
    }
}

void mpsx_prepare_move(mpsx_lowering *lowering, mpsx_layout *source, mpsx_layout *out) {
    if (mpsx_is_4bit(source->dtype)) {
        mpsx_stage_source(lowering, source, mpsx_unpacked_dtype(source->dtype));
    }
    if (out->dtype != source->dtype) {
        mpsx_stage_out(lowering, out, source->dtype);
    }
}

void mpsx_view_as_rows(mpsx_layout *x, mpsx_layout *out, int32_t axis) {
    mpsx_move_axis(x, axis, x->rank - 1);
    mpsx_move_axis(out, axis, x->rank - 1);
    mpsx_merge_leading_axes((mpsx_layout *[]){x, out}, 2, x->rank - 1);
}

mpsx_command *mpsx_emit_rows(mpsx_lowering *lowering, mpsx_op op, mpsx_layout *x,
                             mpsx_layout *out) {
    mpsx_merge_leading_axes((mpsx_layout *[]){x, out}, 2, x->rank - 1);
    mpsx_command *command = mpsx_emit(lowering->ir, op);
    command->row = (mpsx_row_command){0};
    mpsx_add_result(lowering, command, &command->row.out, out);
    mpsx_add_source(lowering, command, &command->row.source, x);
    return command;
}
