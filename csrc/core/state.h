/* Gradient states: the kernel and source shapes of a forward pass. */
#ifndef MPSX_CORE_STATE_H
#define MPSX_CORE_STATE_H

#include "core/kernel.h"

/* `recording` is the id of the command buffer's recording, or 0 outside one. */

/* Whether a forward call may fill the state. */
mpsx_status mpsx_state_check(const mpsx_state *state, const mpsx_call *call, uint64_t recording);
/* Returns the kernel that the state held before, for the caller to release. */
mpsx_kernel *mpsx_state_fill(mpsx_state *state, const mpsx_call *call);

/* Checks a gradient call against the state, and sets its `forward`, which the caller releases. */
mpsx_status mpsx_state_apply(const mpsx_state *state, mpsx_call *call, uint64_t recording);

#endif
