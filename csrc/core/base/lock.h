/* The one lock over the core's shared lists. It is held briefly, never across a call to a back end
 * or to the caller's code, and a fork waits for it. */
#pragma once

void mpsx_lock(void);
void mpsx_unlock(void);
