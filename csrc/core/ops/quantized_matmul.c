/* QuantizedMatrixMultiplication. */
#include <inttypes.h>

#include "core/ops/common/call.h"
#include "core/ops/common/product.h"
#include "core/ops/common/quantization.h"

typedef struct {
    mpsx_quantization left, right;
    float alpha;
    mpsx_precision precision;
} parameters;

static mpsx_status load_tensors(const mpsx_call *call, mpsx_tensor *a, mpsx_tensor *b) {
    const parameters *self = mpsx_parameters(call->kernel);
    int32_t left_count = mpsx_count_extras(&self->left);
    int32_t right_count = mpsx_count_extras(&self->right);
    if (call->source_count != 2 + left_count + right_count) {
        return mpsx_fail(MPSX_ERROR_TYPE,
                         "takes %" PRId32 " sources (a, b, %" PRId32 " extras of a, %" PRId32
                         " extras of b), not %" PRId32,
                         2 + left_count + right_count, left_count, right_count, call->source_count);
    }
    mpsx_array *const *extras = call->sources + 2;
    MPSX_TRY(mpsx_tensor_load(a, &self->left, call->sources[0], extras, "a"));
    return mpsx_tensor_load(b, &self->right, call->sources[1], extras + left_count, "b");
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    mpsx_tensor a, b;
    MPSX_TRY(load_tensors(call, &a, &b));
    mpsx_descriptor left, right;
    mpsx_tensor_describe(&a, &left);
    mpsx_tensor_describe(&b, &right);
    bool only_b_is_floats = a.extra_count > 0 && b.extra_count == 0;
    result->dtype = only_b_is_floats ? right.dtype : left.dtype;
    return mpsx_describe_product(left.rank, left.shape, right.rank, right.shape, result);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_tensor a, b;
    load_tensors(call, &a, &b);
    mpsx_lower_product(lowering,
                       &(mpsx_product){&a, &b, NULL, out, self->alpha, 0, self->precision});
}

static const mpsx_kernel_type type = {
    "QuantizedMatrixMultiplication", 2, 8, describe, .lower = lower,
};

mpsx_status mpsx_kernel_quantized_matmul(const mpsx_quantization *left,
                                         const mpsx_quantization *right, double alpha,
                                         mpsx_precision precision, mpsx_kernel **kernel) {
    parameters self = {.alpha = (float)alpha, .precision = precision};
    MPSX_TRY_FOR(&type, mpsx_take_quantization(left, &self.left));
    MPSX_TRY_FOR(&type, mpsx_take_quantization(right, &self.right));
    MPSX_TRY_FOR(&type, mpsx_check_precision(precision));
    return mpsx_kernel_create(&type, &self, sizeof self, kernel);
}
