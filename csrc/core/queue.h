/* A queue: a back end's stream, and the lock that puts its commits in order. */
#ifndef MPSX_CORE_QUEUE_H
#define MPSX_CORE_QUEUE_H

#include <pthread.h>

#include "core/device.h"

struct mpsx_queue {
    mpsx_stream stream;
    atomic_long references;
    pthread_mutex_t turn;
    _Atomic int32_t running_count;
    _Atomic(struct mpsx_recording *) spare; /* storage for its next command buffer */
    LIST_ENTRY(mpsx_queue) link;
};

/* Exclusive use of the stream. It fails when this thread has it already, inside a custom kernel. */
mpsx_status mpsx_queue_enter(mpsx_queue *queue);
void mpsx_queue_leave(mpsx_queue *queue);

/* For a forked child, which lacks the threads that held them. */
void mpsx_reset_queue_locks(void);

#endif
