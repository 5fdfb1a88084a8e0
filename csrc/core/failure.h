/* Words a failed run in terms of the kernels that were encoded. */
#ifndef MPSX_CORE_FAILURE_H
#define MPSX_CORE_FAILURE_H

#include "core/recording.h"

mpsx_text mpsx_failure_text(const mpsx_recording *recording, const mpsx_outcome *outcome);

#endif
