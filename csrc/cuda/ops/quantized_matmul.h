/* Products with quantized weights, on tensor cores. */
#pragma once

#include "cuda/base/steps.h"

extern const mpsx_cuda_kernel mpsx_cuda_prepare_activations_kernel;
extern const mpsx_cuda_kernel mpsx_cuda_transpose_codes_kernel;

bool mpsx_cuda_fits_tensor_cores(const mpsx_cuda_device *device,
                                 const mpsx_matmul_command *command);
int64_t mpsx_cuda_quantized_workspace_bytes(const mpsx_cuda_device *device,
                                            const mpsx_matmul_command *command);
mpsx_status mpsx_cuda_add_quantized_matmul(mpsx_cuda_steps *steps,
                                           const mpsx_matmul_command *command,
                                           const mpsx_view *workspace);
