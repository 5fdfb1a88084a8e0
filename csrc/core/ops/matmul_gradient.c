/* The gradients of MatrixMultiplication, each of which is one more product. */
#include "core/call.h"
#include "core/product.h"

/* Moves the batch axes that `out` lacks into the summed axis, which is `from_end` from the last. */
static void fold_into_sum(mpsx_lowering *lowering, mpsx_layout *factor, const mpsx_layout *out,
                          int32_t from_end) {
    int32_t rank = factor->rank, summed = rank - 1 - from_end;
    mpsx_descriptor folded = {.rank = 0};
    mpsx_append_axes(&folded, rank, factor->shape);
    for (int32_t axis = rank - 3; axis >= 0; axis--) {
        if (out->shape[axis] != folded.shape[axis]) {
            folded.shape[rank - 1 - from_end] *= folded.shape[axis];
            folded.shape[axis] = 1;
            mpsx_move_axis(factor, axis, --summed);
        }
    }
    mpsx_reshape_source(lowering, factor, rank, folded.shape);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    bool is_primary = call->kernel->type->differentiated_source == 0;
    mpsx_operand a, b, gradient;
    mpsx_operand_load_floats(&a, mpsx_source(call, 0));
    mpsx_operand_load_floats(&b, mpsx_source(call, 1));
    mpsx_operand_load_floats(&gradient, &call->gradient->view);
    mpsx_align_product(&(mpsx_product){&a, &b, .out = &gradient.values});
    if (out->rank == 1) {
        mpsx_insert_axis(out, is_primary ? 0 : 1);
    }
    while (out->rank < gradient.values.rank) {
        mpsx_insert_axis(out, 0);
    }

    /* gradient @ b.mT, or a.mT @ gradient. */
    mpsx_operand_transpose(is_primary ? &b : &a);
    mpsx_layout previous = *out;
    mpsx_product product = {
        .a = is_primary ? &gradient : &a,
        .b = is_primary ? &b : &gradient,
        .c = call->accumulate ? &previous : NULL,
        .out = out,
        .alpha = ((const mpsx_matmul_parameters *)mpsx_parameters(call->forward))->alpha,
        .beta = 1,
    };
    fold_into_sum(lowering, &product.a->values, out, 0);
    fold_into_sum(lowering, &product.b->values, out, 1);
    mpsx_lower_product(lowering, &product);
}

const mpsx_kernel_type mpsx_matmul_gradient_types[2] = {
    {"MatrixMultiplicationPrimaryGradient", .lower = lower, .forward = &mpsx_matmul_type},
    {"MatrixMultiplicationSecondaryGradient", .lower = lower, .forward = &mpsx_matmul_type,
     .differentiated_source = 1},
};
