/* Copies in a row that are independent of each other, as a concatenation's are, share a launch. */
#pragma once

#include "cuda/base/steps.h"

extern const mpsx_gpu_kernel mpsx_cuda_copies_kernel;

/* Adds the first of `available` commands, which is a copy, and those that can join it. */
mpsx_status mpsx_cuda_add_copies(mpsx_cuda_steps *steps, mpsx_command *const *commands,
                                 int64_t available, int64_t *added);
