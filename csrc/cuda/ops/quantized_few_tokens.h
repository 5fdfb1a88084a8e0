/* Hopper's quantized product for a few tokens: kernels/quantized/few_tokens.cu. */
#pragma once

#include "cuda/base/steps.h"
#include "cuda/kernels/arguments.h"
#include "cuda/ops/quantized_variant.h"

extern const mpsx_cuda_kernel mpsx_cuda_few_tokens_kernel;

/* `format` is the variant that the general kernel would run. */
bool mpsx_cuda_has_few_tokens(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                              mpsx_cuda_variant format);
mpsx_status mpsx_cuda_add_few_tokens(mpsx_cuda_steps *steps, mpsx_cuda_variant format,
                                     const mpsx_cuda_quantized_arguments *product);
