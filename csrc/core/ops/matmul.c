/* MatrixMultiplication. */
#include "core/call.h"
#include "core/product.h"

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
    const mpsx_matmul_parameters *parameters = mpsx_parameters(call->kernel);
    mpsx_operand a, b;
    mpsx_layout c;
    mpsx_operand_load_floats(&a, mpsx_source(call, 0));
    mpsx_operand_load_floats(&b, mpsx_source(call, 1));
    mpsx_product product = {&a, &b, NULL, out, parameters->alpha, .beta = parameters->beta};
    if (call->source_count == 3 && parameters->beta != 0) {
        mpsx_layout_load(&c, mpsx_source(call, 2));
        product.c = &c;
    }
    mpsx_lower_product(lowering, &product);
}

const mpsx_kernel_type mpsx_matmul_type = {
    "MatrixMultiplication", 2, 3, describe, lower, .in_place_sources = 1 << 2,
};

mpsx_status mpsx_kernel_matmul(double alpha, double beta, mpsx_kernel **kernel) {
    mpsx_matmul_parameters parameters = {(float)alpha, (float)beta};
    return mpsx_kernel_create(&mpsx_matmul_type, &parameters, sizeof parameters, kernel);
}
