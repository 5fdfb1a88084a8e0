/* Ops too small to be worth a launch each: one launch does a run of them, in order. */
#pragma once

#include "cuda/base/steps.h"

/* One kernel in three capacities, since a launch costs more when its arguments are larger. */
extern const mpsx_gpu_kernel mpsx_cuda_tiny_kernels[3];

bool mpsx_cuda_is_tiny(const mpsx_command *command);

/* Adds as many of the first `available` commands as one launch can run, and says how many. */
mpsx_status mpsx_cuda_add_tiny(mpsx_cuda_steps *steps, mpsx_command *const *commands,
                               int64_t available, int64_t *added);
