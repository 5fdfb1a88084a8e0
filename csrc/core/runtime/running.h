/* A device's running submissions: starting them, waiting for them, and seeing them end.
 *
 * A run is retired by the next caller's thread that checks on it, so a loan is never released on a
 * driver's thread. Every commit checks, so memory stays flat even when nobody waits. */
#pragma once

#include "core/runtime/submission.h"

/* Starts a lowered recording, through its plan if it has one. Under the core's lock, the new
 * submission replaces and releases the one in `latest`. `native` is NULL, or the caller's own
 * command buffer to encode the plan into. */
mpsx_status mpsx_submit(mpsx_recording *recording, void *native, mpsx_submission **latest);

/* Waits for it and the earlier runs of its recording, then calls mpsx_report_outcome. */
mpsx_status mpsx_submission_wait(mpsx_submission *submission);
mpsx_stage mpsx_submission_stage(mpsx_submission *submission);
double mpsx_submission_seconds(mpsx_submission *submission);

/* Waits for what is running now and uses `memory`, or for all of it if that is NULL. */
mpsx_status mpsx_wait_for_running(mpsx_device *device, const mpsx_memory *memory);
/* The same, followed by mpsx_report_failures. */
mpsx_status mpsx_synchronize(mpsx_device *device, const mpsx_memory *memory);
/* Makes another library's stream wait for what is running now and uses `memory`. */
mpsx_status mpsx_order_after_running(const mpsx_memory *memory, void *native);

/* Locks a queue, once fewer than `limit` of its submissions are running. */
mpsx_status mpsx_enter_when_below(mpsx_queue *queue, int32_t limit);

/* For a forked child, which holds the core's lock: fails the work that had not ended. */
void mpsx_abandon_running(mpsx_device *device);
