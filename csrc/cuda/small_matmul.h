/* Products too small to be worth a launch each: one launch runs a row of them, in order. */
#ifndef MPSX_CUDA_SMALL_MATMUL_H
#define MPSX_CUDA_SMALL_MATMUL_H

#include "cuda/steps.h"

extern const mpsx_cuda_kernel mpsx_cuda_small_matmuls_kernel;

bool mpsx_cuda_is_small_matmul(const mpsx_command *command);
/* Adds as many of the first `available` commands as one launch can run, and says how many. */
mpsx_status mpsx_cuda_add_small_matmuls(mpsx_cuda_steps *steps, const mpsx_command *commands,
                                        int64_t available, int64_t *added);

#endif
