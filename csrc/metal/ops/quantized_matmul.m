/* Quantized products on MPSNDArrayQuantizedMatrixMultiplication. */
#include <stdio.h>

#include "metal/apple/codebook.h"

MPSX_MACOS_15_BEGIN

/* MPS dequantizes to its scales' dtype, which may round the weights. So floats go in as float32,
 * unless the weights are exact in a half type or the caller asked for the fast precision. A
 * matrix-vector product is always float32, since one has aborted in float16. */
static mpsx_dtype product_dtype(const mpsx_matmul_command *product, mpsx_dtype out_dtype) {
    mpsx_dtype dtype = mpsx_metal_natural_dtype(&product->a, product->a_codebook);
    if (dtype != mpsx_metal_natural_dtype(&product->b, product->b_codebook) || product->m == 1 ||
        product->n == 1) {
        return MPSX_FLOAT32;
    }
    bool is_rounded =
        mpsx_metal_is_affine(product->a_codebook) || mpsx_metal_is_affine(product->b_codebook);
    if (is_rounded && product->precision == MPSX_PRECISION_EXACT) {
        return MPSX_FLOAT32;
    }
    return dtype == out_dtype || dtype == MPSX_FLOAT16 ? dtype : MPSX_FLOAT32;
}

mpsx_status mpsx_metal_plan_quantized_matmul(mpsx_metal_plan *plan,
                                             const mpsx_matmul_command *product) {
    MPSX_METAL_DECLINE_UNLESS(product->out.rank == 2 && mpsx_metal_takes_product(product));
    MPSX_METAL_DECLINE_UNLESS(product->alpha == 1);
    mpsx_metal_call call = {.recipe.kind = MPSX_METAL_QUANTIZED_MATMUL, .source_count = 2};

    /* The kernel has no addend, so that is added to a float32 product afterwards. */
    mpsx_metal_operand addend;
    mpsx_dtype out_dtype = product->out.dtype;
    if (mpsx_metal_has_addend(product)) {
        MPSX_METAL_DECLINE_UNLESS(product->beta == 1);
        MPSX_TRY(mpsx_metal_operand_of(&product->c, &addend));
        call.addend = &addend;
        out_dtype = MPSX_FLOAT32;
    }
    mpsx_dtype dtype = product_dtype(product, out_dtype);
    if (out_dtype != dtype) {
        out_dtype = MPSX_FLOAT32;
    }

    mpsx_metal_operand *a = &call.sources[0], *b = &call.sources[1];
    MPSX_TRY(mpsx_metal_operand_of(&product->a, a));
    MPSX_TRY(mpsx_metal_operand_of(&product->b, b));
    MPSX_TRY(mpsx_metal_operand_of(&product->out, &call.out));
    MPSX_TRY(mpsx_metal_give_as(&call.out, out_dtype, false, MPSX_METAL_VECTOR_OFFSET));
    mpsx_metal_form left, right;
    if (product->a_codebook != NULL) {
        MPSX_TRY(
            mpsx_metal_add_codes(&call, a, product->a_codebook, dtype, &call.recipe.left, &left));
    } else {
        MPSX_TRY(mpsx_metal_give_as(a, dtype, false, MPSX_METAL_VECTOR_OFFSET));
        snprintf(left.text, sizeof left.text, "%s", mpsx_metal_dtype_name(dtype));
    }
    MPSX_TRY(
        mpsx_metal_add_codes(&call, b, product->b_codebook, dtype, &call.recipe.right, &right));
    /* With few rows, widening the scales would move about as many bytes as the product reads. */
    for (int32_t i = 2; i < call.source_count && product->m < MPSX_METAL_MIN_SIDE_TO_REPACK; i++) {
        MPSX_METAL_DECLINE_UNLESS(mpsx_metal_is_cheap(&call.sources[i]));
    }
    MPSX_TRY(mpsx_metal_claim(plan, &call, call.recipe.kind, "%s,%s>%s%s", left.text, right.text,
                              mpsx_metal_dtype_name(out_dtype), product->m == 1 ? ":row" : ""));
    return mpsx_metal_plan_call(plan, &call);
}

MPSX_MACOS_15_END
