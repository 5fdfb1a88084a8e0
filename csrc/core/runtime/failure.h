/* The message for a failed run, in terms of the kernels that were encoded. */
#pragma once

#include "core/runtime/backend.h"
#include "core/runtime/recording.h"

mpsx_text mpsx_failure_text(const mpsx_recording *recording, const mpsx_outcome *outcome);

/* The outcome's status, with that text as the error's message. */
mpsx_status mpsx_check_outcome(const mpsx_recording *recording, const mpsx_outcome *outcome);
