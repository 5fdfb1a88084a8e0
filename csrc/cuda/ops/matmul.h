/* Large dense products, on cuBLAS. */
#pragma once

#include "cuda/base/steps.h"

bool mpsx_cuda_fits_cublas(const mpsx_matmul_command *command);
mpsx_status mpsx_cuda_add_matmul(mpsx_cuda_steps *steps, const mpsx_matmul_command *command);
