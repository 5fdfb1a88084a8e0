/* The portable kernels, as steps. */
#ifndef MPSX_CUDA_DISPATCH_H
#define MPSX_CUDA_DISPATCH_H

#include "cuda/steps.h"

int64_t mpsx_cuda_portable_workspace_bytes(mpsx_cuda_steps *steps, const mpsx_command *command);
mpsx_status mpsx_cuda_add_portable(mpsx_cuda_steps *steps, const mpsx_command *command);

#endif
