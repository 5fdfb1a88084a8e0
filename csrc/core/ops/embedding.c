/* Embedding: rows of a table that the kernel holds. */
#include "core/ops/common/call.h"
#include "core/ops/common/quantization.h"

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_tensor *table = mpsx_parameters(call->kernel);
    const mpsx_view *indices = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_integers(indices, "indices"));
    MPSX_TRY(mpsx_check_rank(indices->rank + 1));
    MPSX_TRY(mpsx_check_indexable(mpsx_tensor_length(table, 0), call->sources[0]));
    mpsx_describe_like(indices, result);
    result->dtype = table->float_dtype;
    result->shape[result->rank++] = mpsx_tensor_length(table, 1);
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const mpsx_tensor *table = mpsx_parameters(call->kernel);
    mpsx_layout indices = mpsx_layout_of(call->sources[0]);
    int64_t rows[] = {call->sources[0]->size, mpsx_tensor_length(table, 1)};
    mpsx_reshape_source(lowering, &indices, 1, rows);
    mpsx_reshape_out(lowering, out, 2, rows);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_EMBEDDING);
    mpsx_add_result(lowering, command, &command->embedding.out, out);
    command->embedding.codebook =
        mpsx_add_tensor(lowering, command, &command->embedding.table, table);
    mpsx_add_indices(lowering->ir, command, &command->embedding.indices, &indices,
                     mpsx_tensor_length(table, 0));
}

static const mpsx_kernel_type type = {"Embedding", 1, 1, describe, .lower = lower};

mpsx_status mpsx_kernel_embedding(const mpsx_weight *weight, mpsx_kernel **kernel) {
    mpsx_tensor table;
    MPSX_TRY_FOR(&type, mpsx_tensor_load_matrix(&table, weight));
    MPSX_TRY(mpsx_kernel_create(&type, &table, sizeof table, kernel));
    mpsx_kernel_bind(*kernel, weight->arrays, weight->array_count);
    return MPSX_OK;
}
