/* MatrixMultiplication and its gradients. */
#include "core/ops/common/call.h"
#include "core/ops/common/product.h"

typedef struct {
    float alpha, beta;
} factors;

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_view *a = mpsx_source(call, 0), *b = mpsx_source(call, 1);
    MPSX_TRY(mpsx_check_floats(a, "a"));
    MPSX_TRY(mpsx_check_floats(b, "b"));
    result->dtype = a->dtype;
    MPSX_TRY(mpsx_describe_product(a->rank, a->shape, b->rank, b->shape, result));
    if (call->source_count == 3) {
        MPSX_TRY(mpsx_check_floats(mpsx_source(call, 2), "c"));
        MPSX_TRY(mpsx_check_broadcasts(mpsx_source(call, 2), "c", result->rank, result->shape));
    }
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const factors *parameters = mpsx_parameters(call->kernel);
    mpsx_tensor a, b;
    mpsx_layout c;
    mpsx_tensor_load_floats(&a, mpsx_source(call, 0));
    mpsx_tensor_load_floats(&b, mpsx_source(call, 1));
    mpsx_product product = {&a, &b, NULL, out, parameters->alpha, .beta = parameters->beta};
    if (call->source_count == 3 && parameters->beta != 0) {
        mpsx_layout_load(&c, mpsx_source(call, 2));
        product.c = &c;
    }
    mpsx_lower_product(lowering, &product);
}

static const mpsx_kernel_type type = {
    "MatrixMultiplication", 2, 3, describe, lower, .in_place_sources = 1 << 2,
};

mpsx_status mpsx_kernel_matmul(double alpha, double beta, mpsx_kernel **kernel) {
    factors parameters = {(float)alpha, (float)beta};
    return mpsx_kernel_create(&type, &parameters, sizeof parameters, kernel);
}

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

/* Each gradient is one more product. */
static void lower_gradient(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    bool is_primary = call->kernel->type->differentiated_source == 0;
    mpsx_tensor a, b, gradient;
    mpsx_tensor_load_floats(&a, mpsx_source(call, 0));
    mpsx_tensor_load_floats(&b, mpsx_source(call, 1));
    mpsx_tensor_load_floats(&gradient, &call->gradient->view);
    mpsx_align_product(&(mpsx_product){&a, &b, .out = &gradient.values});
    if (out->rank == 1) {
        mpsx_insert_axis(out, is_primary ? 0 : 1);
    }
    while (out->rank < gradient.values.rank) {
        mpsx_insert_axis(out, 0);
    }

    /* gradient @ b.mT, or a.mT @ gradient. */
    mpsx_tensor_transpose(is_primary ? &b : &a);
    mpsx_layout previous = *out;
    mpsx_product product = {
        .a = is_primary ? &gradient : &a,
        .b = is_primary ? &b : &gradient,
        .c = call->accumulate ? &previous : NULL,
        .out = out,
        .alpha = ((const factors *)mpsx_parameters(call->forward))->alpha,
        .beta = 1,
    };
    fold_into_sum(lowering, &product.a->values, out, 0);
    fold_into_sum(lowering, &product.b->values, out, 1);
    mpsx_lower_product(lowering, &product);
}

const mpsx_kernel_type mpsx_matmul_gradient_types[2] = {
    {"MatrixMultiplicationPrimaryGradient", .lower = lower_gradient, .forward = &type},
    {"MatrixMultiplicationSecondaryGradient", .lower = lower_gradient, .forward = &type,
     .differentiated_source = 1},
};
