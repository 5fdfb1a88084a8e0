/* Large dense products, on cuBLAS. */
#ifndef MPSX_CUDA_GEMM_H
#define MPSX_CUDA_GEMM_H

#include "cuda/steps.h"

bool mpsx_cuda_fits_cublas(const mpsx_matmul_command *command);
mpsx_status mpsx_cuda_add_gemm(mpsx_cuda_steps *steps, const mpsx_matmul_command *command);

#endif
