/* Runs a traced kernel without lowering it again.
 *
 * Its commands are lowered once, over placeholders. A recording that holds nothing but one call of
 * it points those commands at the call's arrays, and borrows them until the recording is released.
 * Meanwhile other calls are lowered as usual. */
#pragma once

#include "core/runtime/queue.h"

/* Makes the recording ready to submit, in this way if it can, and otherwise by lowering it. */
mpsx_status mpsx_replay_or_lower(mpsx_recording *recording);
