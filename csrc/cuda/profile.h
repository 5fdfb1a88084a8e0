/* Times a Program's commands. */
#pragma once

#include "core/runtime/backend.h"

mpsx_status mpsx_cuda_profile_plan(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                                   mpsx_outcome *outcome);
