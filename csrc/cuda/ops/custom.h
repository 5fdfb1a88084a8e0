/* Users' own kernels. */
#pragma once

#include "cuda/base/steps.h"

mpsx_status mpsx_cuda_compile_custom(mpsx_device *device, const mpsx_custom *custom,
                                     void **function);
void mpsx_cuda_free_custom(mpsx_device *device, void *function);
mpsx_status mpsx_cuda_add_custom(mpsx_cuda_steps *steps, const mpsx_custom_command *command);
