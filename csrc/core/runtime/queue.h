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

/* Exclusive use of the stream. It fails when this thread has it already, inside a custom kernel. */
mpsx_status mpsx_queue_enter(mpsx_queue *queue);
void mpsx_queue_leave(mpsx_queue *queue);

/* For a forked child, which lacks the threads that held them. */
void mpsx_reset_queue_locks(void);

/* A recording for the queue, in the storage of its last one if that has been released. */
mpsx_status mpsx_recording_create(mpsx_queue *queue, mpsx_recording **recording);
void mpsx_recording_release(mpsx_recording *recording);
