/* AffineInt4Dequantize, LUTDequantize and VectorLUTDequantize. */
#include "core/ops/common/call.h"
#include "core/ops/common/quantization.h"

static mpsx_status load_tensor(const mpsx_call *call, mpsx_tensor *tensor) {
    const mpsx_quantization *quantization = mpsx_parameters(call->kernel);
    mpsx_quantization completed;
    if (quantization->dtype == 0) {
        mpsx_quantization for_these_codes = *quantization;
        for_these_codes.dtype = mpsx_source(call, 0)->dtype;
        MPSX_TRY(mpsx_take_quantization(&for_these_codes, &completed));
        quantization = &completed;
    }
    MPSX_TRY(mpsx_check_array_count(quantization, call->source_count));
    return mpsx_tensor_load(tensor, quantization, call->sources[0], call->sources + 1, "q");
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    mpsx_tensor tensor;
    MPSX_TRY(load_tensor(call, &tensor));
    mpsx_tensor_describe(&tensor, result);
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_tensor tensor;
    load_tensor(call, &tensor);
    if (out->rank == 0) {
        mpsx_tensor_insert_axis(&tensor, 0);
        mpsx_insert_axis(out, 0);
    }
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_DEQUANTIZE);
    mpsx_add_result(lowering, command, &command->dequantize.out, out);
    command->dequantize.codebook =
        mpsx_add_tensor(lowering, command, &command->dequantize.codes, &tensor);
}

static const mpsx_kernel_type affine_type = {"AffineInt4Dequantize", 1, 4, describe,
                                             .lower = lower};
static const mpsx_kernel_type lut_type = {"LUTDequantize", 1, 4, describe, .lower = lower};
static const mpsx_kernel_type vector_type = {"VectorLUTDequantize", 1, 4, describe, .lower = lower};

/* A quantization with a dtype of 0 takes the dtype of the codes in each call. */
static mpsx_status create(const mpsx_quantization *quantization, mpsx_kernel **kernel) {
    const mpsx_kernel_type *type = &affine_type;
    if (quantization->scheme == MPSX_SCHEME_LUT) {
        type = quantization->has_vector_axis ? &vector_type : &lut_type;
    }
    return mpsx_kernel_create(type, quantization, sizeof *quantization, kernel);
}

mpsx_status mpsx_kernel_dequantize(const mpsx_quantization *quantization, mpsx_kernel **kernel) {
    mpsx_quantization taken;
    MPSX_TRY(mpsx_take_quantization(quantization, &taken));
    if (taken.scheme == MPSX_SCHEME_NONE) {
        return mpsx_fail(MPSX_ERROR_VALUE, "dequantizing needs an affine or LUT descriptor");
    }
    return create(&taken, kernel);
}

mpsx_status mpsx_kernel_lut_dequantize(mpsx_kernel **kernel) {
    return create(&(mpsx_quantization){.scheme = MPSX_SCHEME_LUT}, kernel);
}

mpsx_status mpsx_kernel_vector_lut_dequantize(int32_t vector_axis, mpsx_kernel **kernel) {
    mpsx_quantization quantization = {
        .scheme = MPSX_SCHEME_LUT,
        .has_vector_axis = true,
        .vector_axis = vector_axis,
    };
    return create(&quantization, kernel);
}
