/* The matrix products that CUDA does not leave to the portable kernels. */
#ifndef MPSX_CUDA_MATMUL_H
#define MPSX_CUDA_MATMUL_H

#include "cuda/steps.h"

/* Products too small to be worth a launch each: one launch runs a row of them, in order. */
extern const mpsx_cuda_kernel mpsx_cuda_small_matmuls_kernel;

bool mpsx_cuda_is_small_matmul(const mpsx_command *command);
mpsx_status mpsx_cuda_add_small_matmuls(mpsx_cuda_steps *steps, const mpsx_command *commands,
                                        int64_t available, int64_t *added);

/* Large dense products, on cuBLAS. */
typedef struct mpsx_cuda_gemm mpsx_cuda_gemm;

bool mpsx_cuda_fits_cublas(const mpsx_matmul_command *command);
mpsx_status mpsx_cuda_add_gemm(mpsx_cuda_steps *steps, const mpsx_matmul_command *command);
mpsx_status mpsx_cuda_issue_gemm(const struct mpsx_cuda_stream *queue, const mpsx_cuda_gemm *gemm,
                                 CUstream stream);

/* Products with quantized weights, on tensor cores. */
extern const mpsx_cuda_kernel mpsx_cuda_prepare_activations_kernel;
extern const mpsx_cuda_kernel mpsx_cuda_quantized_matmul_kernel;

bool mpsx_cuda_fits_tensor_cores(const mpsx_cuda_device *device,
                                 const mpsx_matmul_command *command);
int64_t mpsx_cuda_quantized_workspace_bytes(const mpsx_cuda_device *device,
                                            const mpsx_matmul_command *command);
mpsx_status mpsx_cuda_add_quantized_matmul(mpsx_cuda_steps *steps,
                                           const mpsx_matmul_command *command);

#endif
