/* Gives codes and their extras to Apple's quantized kernels. */
#pragma once

#include "metal/apple/apple.h"

/* The part of a key that describes one quantized operand. */
typedef struct {
    char text[80];
} mpsx_metal_form;

static inline bool mpsx_metal_is_affine(const mpsx_codebook *codebook) {
    return codebook != NULL && codebook->scheme == MPSX_SCHEME_AFFINE;
}

MPSX_MACOS_15_BEGIN

/* The dtype in which MPS can dequantize an operand and round at most once. With a minimum to add,
 * that is float32. */
mpsx_dtype mpsx_metal_natural_dtype(const mpsx_view *view, const mpsx_codebook *codebook);

/* Sets a source up as codes that dequantize to `dtype`, and appends their extras to the call. */
mpsx_status mpsx_metal_add_codes(mpsx_metal_call *call, mpsx_metal_operand *codes,
                                 const mpsx_codebook *codebook, mpsx_dtype dtype,
                                 mpsx_metal_codes *recipe, mpsx_metal_form *result);
/* Whether an extra needs no staging, or is too small for that to matter. */
bool mpsx_metal_is_cheap(const mpsx_metal_operand *extra);

MPSX_MACOS_15_END
