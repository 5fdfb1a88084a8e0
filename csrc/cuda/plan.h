/* Programs, as CUDA graphs. */
#ifndef MPSX_CUDA_PLAN_H
#define MPSX_CUDA_PLAN_H

#include "core/backend.h"

mpsx_status mpsx_cuda_compile_plan(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
mpsx_status mpsx_cuda_launch_plan(mpsx_stream *stream, void *plan, void **work,
                                  mpsx_outcome *outcome);
mpsx_status mpsx_cuda_profile_plan(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                                   mpsx_outcome *outcome);
void mpsx_cuda_free_plan(mpsx_stream *stream, void *plan);

#endif
