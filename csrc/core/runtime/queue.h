/* A queue: a back end's stream, and the lock that puts its commits in order. */
#pragma once

#include <pthread.h>

#include "core/runtime/executor.h"
#include "core/runtime/recording.h"

struct mpsx_queue {
    mpsx_stream stream;
    atomic_long references;
    pthread_mutex_t turn;
    _Atomic int32_t running_count;
    _Atomic(mpsx_recording *) spare; /* storage for its next command buffer */
    LIST_ENTRY(mpsx_queue) link;
};

/* Locks the stream. Fails if this thread holds it already, as it does inside a custom kernel. */
mpsx_status mpsx_queue_enter(mpsx_queue *queue);
void mpsx_queue_leave(mpsx_queue *queue);

/* For a forked child, where the threads that held the locks no longer exist. */
void mpsx_reset_queue_locks(void);

/* Makes a recording for the queue, reusing the storage of a released one if there is one. */
mpsx_status mpsx_recording_create(mpsx_queue *queue, mpsx_recording **recording);
void mpsx_recording_release(mpsx_recording *recording);
