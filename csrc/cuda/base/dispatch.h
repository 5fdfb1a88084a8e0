/* The portable kernels, as steps. */
#pragma once

#include "cuda/base/steps.h"

/* `steps` may be NULL, to measure a workspace. */
mpsx_gpu_target mpsx_cuda_target(const mpsx_cuda_device *device, mpsx_cuda_steps *steps);

mpsx_status mpsx_cuda_add_portable(mpsx_cuda_steps *steps, const mpsx_command *command);
