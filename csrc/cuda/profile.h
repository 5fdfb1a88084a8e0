/* Times a Program's commands. */
#ifndef MPSX_CUDA_PROFILE_H
#define MPSX_CUDA_PROFILE_H

#include "core/backend.h"

mpsx_status mpsx_cuda_profile_plan(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                                   mpsx_outcome *outcome);

#endif
