/* MPSNDArrayAffineInt4Dequantize, MPSNDArrayLUTDequantize and MPSNDArrayVectorLUTDequantize. */
#include "metal/apple/codebook.h"

MPSX_MACOS_15_BEGIN

mpsx_status mpsx_metal_plan_dequantize(mpsx_metal_plan *plan, const mpsx_command *command) {
    const mpsx_dequantize_command *job = &command->dequantize;
    const mpsx_codebook *codebook = job->codebook;
    mpsx_metal_call call = {.source_count = 1};
    mpsx_dtype dtype = job->out.dtype;
    if (mpsx_metal_is_affine(codebook)) {
        MPSX_METAL_DECLINE_UNLESS(mpsx_is_4bit(job->codes.dtype));
        call.recipe.kind = MPSX_METAL_AFFINE_DEQUANTIZE;
        if (mpsx_metal_natural_dtype(&job->codes, codebook) != dtype) {
            dtype = MPSX_FLOAT32;
        }
    } else {
        call.recipe.kind = codebook->vector_length > 1 ? MPSX_METAL_VECTOR_LUT_DEQUANTIZE
                                                       : MPSX_METAL_LUT_DEQUANTIZE;
    }
    mpsx_metal_form codes;
    MPSX_TRY(mpsx_metal_operand_of(&job->codes, &call.sources[0]));
    MPSX_TRY(mpsx_metal_operand_of(&job->out, &call.out));
    MPSX_TRY(mpsx_metal_give_as(&call.out, dtype, false, MPSX_METAL_VECTOR_OFFSET));
    MPSX_TRY(
        mpsx_metal_add_codes(&call, &call.sources[0], codebook, dtype, &call.recipe.left, &codes));
    MPSX_TRY(mpsx_metal_claim(plan, &call, call.recipe.kind, "%s>%s", codes.text,
                              mpsx_metal_dtype_name(dtype)));
    return mpsx_metal_plan_call(plan, &call);
}

MPSX_MACOS_15_END
