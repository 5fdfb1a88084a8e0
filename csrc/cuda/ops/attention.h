/* Attention on Hopper, for many queries or for few. */
#pragma once

#include "cuda/base/steps.h"

extern const mpsx_cuda_kernel mpsx_cuda_attention_kernel;

bool mpsx_cuda_has_attention_kernel(const mpsx_cuda_device *device,
                                    const mpsx_attention_command *command);
mpsx_status mpsx_cuda_add_attention(mpsx_cuda_steps *steps, const mpsx_attention_command *command);
