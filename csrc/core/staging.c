/* The copies and elementwise commands with which ops bring arrays into the form that they need. */
#include "core/lowering.h"

mpsx_copy_command mpsx_plan_copy(mpsx_lowering *lowering, mpsx_layout source, mpsx_layout out) {
    mpsx_simplify_axes((mpsx_layout *[]){&out, &source}, 2);
    if (mpsx_is_4bit(out.dtype) && out.strides[out.rank - 1] != 1) {
        mpsx_insert_axis(&source, source.rank);
        mpsx_insert_axis(&out, out.rank);
    }
    return (mpsx_copy_command){mpsx_keep(lowering, &source), mpsx_keep(lowering, &out)};
}

void mpsx_emit_copy(mpsx_lowering *lowering, const mpsx_layout *source, const mpsx_layout *out) {
    if (mpsx_layout_size(out) > 0) {
        mpsx_emit(lowering, MPSX_OP_COPY)->copy = mpsx_plan_copy(lowering, *source, *out);
    }
}

void mpsx_emit_elementwise(mpsx_lowering *lowering, mpsx_elementwise function, const mpsx_layout *a,
                           const mpsx_layout *b, const mpsx_layout *out) {
    mpsx_layout result = *out, first = *a, second = b != NULL ? *b : (mpsx_layout){0};
    mpsx_broadcast(&first, out->rank, out->shape);
    mpsx_broadcast(&second, out->rank, out->shape);
    mpsx_simplify_axes((mpsx_layout *[]){&result, &first, &second}, 3);
    mpsx_emit(lowering, MPSX_OP_ELEMENTWISE)->elementwise = (mpsx_elementwise_command){
        .a = mpsx_keep(lowering, &first),
        .b = mpsx_keep(lowering, &second),
        .out = mpsx_keep(lowering, &result),
        .function = function,
    };
}

void mpsx_stage_source(mpsx_lowering *lowering, mpsx_layout *source, mpsx_dtype dtype) {
    mpsx_layout scratch = mpsx_scratch(lowering, dtype, source->rank, source->shape);
    mpsx_emit_copy(lowering, source, &scratch);
    *source = scratch;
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
