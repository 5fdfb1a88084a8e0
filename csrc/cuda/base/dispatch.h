/* The portable kernels, as steps. */
#pragma once

#include "cuda/base/steps.h"

mpsx_status mpsx_cuda_add_portable(mpsx_cuda_steps *steps, const mpsx_command *command);
