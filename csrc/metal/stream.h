/* Queues, and the work on them. A work is one MTLCommandBuffer, or several if it is long.
 *
 * Each buffer is committed as soon as it is encoded. So when Metal makes us wait for another, we
 * wait only for work that will end. MPS gets the plain buffer, since it might commit an
 * MPSCommandBuffer. */
#pragma once

#include "metal/base/steps.h"

/* Encodes into the caller's command buffer, or commits new ones if `native` is NULL. */
mpsx_status mpsx_metal_start(mpsx_stream *stream, mpsx_metal_part steps, void *native, void **work);

mpsx_status mpsx_metal_open_stream(mpsx_stream *stream, bool wrap);
void mpsx_metal_close_stream(mpsx_stream *stream);
mpsx_status mpsx_metal_submit(mpsx_stream *stream, const mpsx_command_list *list, void **work,
                              mpsx_outcome *outcome);
mpsx_status mpsx_metal_launch(mpsx_stream *stream, void *plan, void **work, mpsx_outcome *outcome);
mpsx_status mpsx_metal_launch_into(mpsx_stream *stream, void *plan, void *native, void **work);
bool mpsx_metal_is_committed(mpsx_stream *stream, void *work);
bool mpsx_metal_wait(mpsx_stream *stream, void *work, double timeout, mpsx_outcome *outcome);
void mpsx_metal_free_work(mpsx_stream *stream, void *work);

/* In profile.m. */
mpsx_status mpsx_metal_profile(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                               mpsx_outcome *outcome);
