/* Chooses the kernel for each command. */
#ifndef MPSX_CUDA_ROUTES_H
#define MPSX_CUDA_ROUTES_H

#include "cuda/steps.h"

/* Does everything that is likely to fail, such as compiling and allocating, before anything has
 * started. The device's context must be current. With `separately`, no launch serves two commands
 * or overlaps another command's. Free the steps whether or not this fails. */
mpsx_status mpsx_cuda_make_steps(mpsx_cuda_stream *stream, const mpsx_command_list *list,
                                 bool separately, mpsx_cuda_steps *steps);

#endif
