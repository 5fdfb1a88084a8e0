/* Failed runs that have not been reported yet. None is lost, and they take bounded memory. */
#pragma once

#include "core/runtime/submission.h"

/* The caller holds the core's lock. */
void mpsx_keep_failure(mpsx_submission *failed);

/* For a run that has ended: an unreported failure of its recording, or else its own outcome. */
mpsx_status mpsx_report_outcome(mpsx_submission *submission);

/* Returns the oldest failure, and drops the others. With `memory`, it considers only runs that this
 * thread committed or that were to write that memory; the rest wait for their own threads. */
mpsx_status mpsx_report_failures(mpsx_device *device, const mpsx_memory *memory);
