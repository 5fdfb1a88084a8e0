/* IndexedLinear: a product in which each row picks its weight, as in a mixture of experts. */
#include <inttypes.h>

#include "core/ops/common/call.h"
#include "core/ops/common/quantization.h"

typedef struct {
    mpsx_tensor weight; /* transposed, so (E, K, N) */
    mpsx_precision precision;
} parameters;

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_tensor *weight = &((const parameters *)mpsx_parameters(call->kernel))->weight;
    const mpsx_view *x = mpsx_source(call, 0), *indices = mpsx_source(call, 1);
    int64_t inputs = mpsx_tensor_length(weight, 1), outputs = mpsx_tensor_length(weight, 2);
    MPSX_TRY(mpsx_check_floats(x, "x"));
    MPSX_TRY(mpsx_check_integers(indices, "indices"));
    if (x->rank == 0 || x->shape[x->rank - 1] != inputs) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "x has shape %s, but the weight needs a last length of %" PRId64,
                         mpsx_view_shape_text(x).text, inputs);
    }
    MPSX_TRY(mpsx_check_rank(indices->rank + 1));
    mpsx_append_axes(result, x->rank - 1, x->shape);
    if (!mpsx_broadcast_with(result, indices->rank, indices->shape)) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "indices of shape %s do not broadcast with the rows of x, of shape %s",
                         mpsx_view_shape_text(indices).text, mpsx_view_shape_text(x).text);
    }
    MPSX_TRY(mpsx_check_indexable(mpsx_tensor_length(weight, 0), call->sources[1]));
    result->dtype = x->dtype;
    mpsx_append_axes(result, 1, &outputs);
    MPSX_TRY(mpsx_check_shape(result->rank, result->shape));
    double results = (double)mpsx_shape_size(result->rank, result->shape);
    return mpsx_check_multiplications(results * (double)inputs);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_layout x = mpsx_layout_of(call->sources[0]), indices = mpsx_layout_of(call->sources[1]);
    mpsx_tensor weight = self->weight;
    int32_t last = out->rank - 1;
    int64_t matrices = mpsx_tensor_length(&weight, 0), outputs = out->shape[last];
    int64_t inputs = mpsx_tensor_length(&weight, 1);
    if (inputs == 0) {
        inputs = 1;
        x = mpsx_zeros(lowering->ir, out->dtype, 3, (int64_t[]){matrices, inputs, outputs});
        mpsx_view zeros = mpsx_layout_view(&x);
        mpsx_tensor_load_floats(&weight, &zeros);
        x = mpsx_zeros(lowering->ir, out->dtype, 1, &inputs);
    }
    /* The last axis of the rows stays apart, since a row of x is often repeated along it. */
    int64_t rows = mpsx_shape_size(last, out->shape), inner = last > 0 ? out->shape[last - 1] : 1;
    mpsx_layout full = *out;
    full.shape[last] = inputs;
    mpsx_broadcast(&x, full.rank, full.shape);
    mpsx_broadcast(&indices, last, full.shape);
    mpsx_reshape_source(lowering, &x, 3, (int64_t[]){rows / inner, inner, inputs});
    mpsx_reshape_source(lowering, &indices, 1, &rows);
    mpsx_reshape_out(lowering, out, 3, (int64_t[]){rows / inner, inner, outputs});

    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_INDEXED_MATMUL);
    mpsx_indexed_matmul_command *matmul = &command->indexed_matmul;
    mpsx_add_result(lowering, command, &matmul->out, out);
    mpsx_add_source(lowering, command, &matmul->a, &x);
    matmul->b_codebook = mpsx_add_tensor(lowering, command, &matmul->b, &weight);
    mpsx_add_indices(lowering->ir, command, &matmul->indices, &indices, matrices);
    matmul->precision = self->precision;
}

static const mpsx_kernel_type type = {"IndexedLinear", 2, 2, describe, .lower = lower};

mpsx_status mpsx_kernel_indexed_linear(const mpsx_weight *weight, mpsx_precision precision,
                                       mpsx_kernel **kernel) {
    parameters self = {.precision = precision};
    MPSX_TRY_FOR(&type, mpsx_check_precision(precision));
    MPSX_TRY_FOR(&type, mpsx_tensor_load_weight(&self.weight, weight));
    if (self.weight.values.rank != 3) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s: the weight must be (E, N, K), but has shape %s",
                         type.name, mpsx_view_shape_text(&weight->arrays[0]->view).text);
    }
    mpsx_tensor_transpose(&self.weight);
    MPSX_TRY(mpsx_kernel_create(&type, &self, sizeof self, kernel));
    mpsx_kernel_bind(*kernel, weight->arrays, weight->array_count);
    return MPSX_OK;
}
