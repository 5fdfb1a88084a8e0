/* Convolutions in the half types, on Hopper's own instructions. */
#pragma once

#include "cuda/base/steps.h"

extern const mpsx_cuda_kernel mpsx_cuda_convolution_kernel;

bool mpsx_cuda_has_convolution_kernel(const mpsx_cuda_device *device,
                                      const mpsx_convolution_command *convolution);
int64_t mpsx_cuda_convolution_workspace_bytes(const mpsx_cuda_device *device,
                                              const mpsx_convolution_command *convolution);
mpsx_status mpsx_cuda_add_convolution(mpsx_cuda_steps *steps, const mpsx_command *command);
