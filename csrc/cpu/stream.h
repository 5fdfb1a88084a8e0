/* The CPU's entries for streams and work in its mpsx_backend. */
#pragma once

#include "core/runtime/backend.h"

mpsx_status mpsx_cpu_open_stream(mpsx_stream *stream, bool wrap);
void mpsx_cpu_close_stream(mpsx_stream *stream);
mpsx_status mpsx_cpu_submit(mpsx_stream *stream, const mpsx_command_list *list, void **work,
                            mpsx_outcome *outcome);
bool mpsx_cpu_run_if_short(mpsx_stream *stream, const mpsx_command_list *list,
                           mpsx_outcome *outcome);
mpsx_status mpsx_cpu_launch(mpsx_stream *stream, void *plan, void **work, mpsx_outcome *outcome);
mpsx_status mpsx_cpu_profile(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                             mpsx_outcome *outcome);
bool mpsx_cpu_wait(mpsx_stream *stream, void *work, double timeout, mpsx_outcome *outcome);
void mpsx_cpu_free_work(mpsx_stream *stream, void *work);
