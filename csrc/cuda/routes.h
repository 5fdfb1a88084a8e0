/* Chooses the kernel for each command. */
#pragma once

#include "cuda/base/steps.h"

/* Does everything that is likely to fail, such as compiling and allocating, before anything has
 * started. The device's context must be current. With `separately`, no launch serves two commands
 * or overlaps another command's. Free the steps whether or not this fails. */
mpsx_status mpsx_cuda_make_steps(mpsx_cuda_stream *stream, const mpsx_command_list *list,
                                 bool separately, mpsx_cuda_steps *steps);

int64_t mpsx_cuda_workspace_bytes(const mpsx_device *device, const mpsx_command *command);
