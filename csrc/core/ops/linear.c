/* Linear: a product with a weight that the kernel holds. */
#include <inttypes.h>

#include "core/ir/expression.h"
#include "core/ops/common/call.h"
#include "core/ops/common/product.h"
#include "core/ops/common/quantization.h"

typedef struct {
    mpsx_tensor weight; /* transposed, so (K, N) */
    int64_t inputs, outputs;
    const mpsx_array *bias;
    mpsx_precision precision;
} parameters;

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_floats(x, "x"));
    if (x->rank == 0 || x->shape[x->rank - 1] != self->inputs) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "x has shape %s, but a weight of shape (%" PRId64 ", %" PRId64
                         ") needs a last length of %" PRId64,
                         mpsx_view_shape_text(x).text, self->outputs, self->inputs, self->inputs);
    }
    mpsx_describe_like(x, result);
    result->shape[x->rank - 1] = self->outputs;
    if (call->source_count == 2) {
        const mpsx_view *residual = mpsx_source(call, 1);
        MPSX_TRY(mpsx_check_floats(residual, "the residual"));
        MPSX_TRY(mpsx_check_broadcasts(residual, "the residual", result->rank, result->shape));
    }
    return mpsx_check_multiplications((double)mpsx_view_size(x) * (double)self->outputs);
}

/* out = product + bias + residual */
static void add_both(mpsx_lowering *lowering, const mpsx_layout *product, const mpsx_view *bias,
                     const mpsx_view *residual, const mpsx_layout *out) {
    mpsx_expression sum;
    mpsx_expression_start(&sum, out);
    mpsx_view view = mpsx_layout_view(product);
    int32_t terms[] = {mpsx_expression_source(&sum, &view), mpsx_expression_source(&sum, bias)};
    terms[0] = mpsx_expression_apply(&sum, MPSX_ADD, MPSX_FLOAT32, 2, terms);
    terms[1] = mpsx_expression_source(&sum, residual);
    mpsx_expression_apply(&sum, MPSX_ADD, out->dtype, 2, terms);
    mpsx_emit_map(lowering->ir, &sum);
}

static void multiply(mpsx_lowering *lowering, const mpsx_call *call, const mpsx_array *addend,
                     mpsx_layout out) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_tensor x, weight = self->weight;
    mpsx_tensor_load_floats(&x, mpsx_source(call, 0));
    mpsx_layout c;
    if (addend != NULL) {
        mpsx_layout_load(&c, &addend->view);
    }
    mpsx_lower_product(lowering, &(mpsx_product){&x, &weight, addend != NULL ? &c : NULL, &out, 1,
                                                 1, self->precision});
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_array *residual = call->source_count == 2 ? call->sources[1] : NULL;
    if (self->bias == NULL || residual == NULL) {
        multiply(lowering, call, residual != NULL ? residual : self->bias, *out);
        return;
    }
    /* A product takes only one addend. This way the result is still rounded once. */
    mpsx_layout product = mpsx_new_temporary(lowering->ir, MPSX_FLOAT32, out->rank, out->shape);
    multiply(lowering, call, NULL, product);
    add_both(lowering, &product, &self->bias->view, &residual->view, out);
}

static const mpsx_kernel_type type = {"Linear", 1, 2, describe, lower, .in_place_sources = 1 << 1};

static mpsx_status check_bias(const mpsx_array *bias, const mpsx_array *weight, int64_t outputs) {
    if (bias->device != weight->device) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the weight is on device %s, but the bias is on %s",
                         weight->device->id, bias->device->id);
    }
    MPSX_TRY(mpsx_check_floats(&bias->view, "the bias"));
    return mpsx_check_exact_shape(&bias->view, "the bias", 1, &outputs);
}

mpsx_status mpsx_kernel_linear(const mpsx_weight *weight, mpsx_array *bias,
                               mpsx_precision precision, mpsx_kernel **kernel) {
    parameters self = {.bias = bias, .precision = precision};
    MPSX_TRY_FOR(&type, mpsx_check_precision(precision));
    MPSX_TRY_FOR(&type, mpsx_tensor_load_matrix(&self.weight, weight));
    mpsx_tensor_transpose(&self.weight);
    self.inputs = mpsx_tensor_length(&self.weight, 0);
    self.outputs = mpsx_tensor_length(&self.weight, 1);
    if (bias != NULL) {
        MPSX_TRY_FOR(&type, check_bias(bias, weight->arrays[0], self.outputs));
    }
    MPSX_TRY(mpsx_kernel_create(&type, &self, sizeof self, kernel));
    mpsx_kernel_bind(*kernel, weight->arrays, weight->array_count);
    mpsx_kernel_bind(*kernel, &bias, bias != NULL);
    return MPSX_OK;
}
