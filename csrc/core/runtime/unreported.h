/* Failed runs that nobody has heard of yet. None is lost, and they take bounded memory. */
#pragma once

#include "core/runtime/submission.h"

/* With the core's lock held. */
void mpsx_keep_failure(mpsx_submission *failed);

/* For a run that has ended: an unreported failure of its recording, or else its own outcome. */
mpsx_status mpsx_report_outcome(mpsx_submission *submission);

/* Reports the oldest, and counts the others as reported with it. With `memory`, only those that
 * this thread committed or that were to write it: the rest are for their own threads. */
mpsx_status mpsx_report_failures(mpsx_device *device, const mpsx_memory *memory);
