/* The one lock over the core's shared lists. It is held briefly, never across a call to a back end
 * or to the caller's code, and a fork waits for it. */
#ifndef MPSX_CORE_LOCK_H
#define MPSX_CORE_LOCK_H

void mpsx_lock(void);
void mpsx_unlock(void);

#endif
