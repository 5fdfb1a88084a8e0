#include "core/queue.h"

#include <stdlib.h>

#include "core/lock.h"
#include "core/recording.h"
#include "core/references.h"

static LIST_HEAD(, mpsx_queue) queues = LIST_HEAD_INITIALIZER(queues);

static void create_lock(mpsx_queue *queue) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&queue->turn, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void mpsx_reset_queue_locks(void) {
    mpsx_queue *queue;
    LIST_FOREACH (queue, &queues, link) {
        create_lock(queue);
    }
}

static mpsx_status open_queue(mpsx_device *device, bool wrap, void *native, mpsx_queue **result) {
    MPSX_REQUIRE(device);
    MPSX_REQUIRE(result);
    MPSX_TRY(mpsx_device_check(device));
    mpsx_queue *queue = calloc(1, sizeof *queue);
    if (queue == NULL) {
        return mpsx_fail_host_memory();
    }
    queue->stream = (mpsx_stream){.device = device, .native = native};
    mpsx_status status = device->backend->open_stream(&queue->stream, wrap);
    if (status != MPSX_OK) {
        free(queue);
        return status;
    }
    atomic_init(&queue->references, 1);
    create_lock(queue);
    mpsx_lock();
    LIST_INSERT_HEAD(&queues, queue, link);
    mpsx_unlock();
    *result = queue;
    return MPSX_OK;
}

mpsx_status mpsx_queue_create(mpsx_device *device, mpsx_queue **queue) {
    return open_queue(device, false, NULL, queue);
}

mpsx_status mpsx_queue_wrap(mpsx_device *device, void *native, mpsx_queue **queue) {
    return open_queue(device, true, native, queue);
}

void mpsx_queue_release(mpsx_queue *queue) {
    if (queue == NULL || !mpsx_drop_reference(&queue->references)) {
        return;
    }
    mpsx_lock();
    LIST_REMOVE(queue, link);
    mpsx_unlock();
    if (!queue->stream.device->is_orphaned) {
        queue->stream.device->backend->close_stream(&queue->stream);
    }
    mpsx_recording_free(queue->spare);
    pthread_mutex_destroy(&queue->turn);
    free(queue);
}

mpsx_status mpsx_queue_enter(mpsx_queue *queue) {
    MPSX_TRY(mpsx_device_check(queue->stream.device));
    if (pthread_mutex_lock(&queue->turn) != 0) {
        return mpsx_fail(MPSX_ERROR_MISUSE, "a kernel cannot commit to the queue that it runs on");
    }
    return MPSX_OK;
}

void mpsx_queue_leave(mpsx_queue *queue) {
    pthread_mutex_unlock(&queue->turn);
}

mpsx_device *mpsx_queue_device(const mpsx_queue *queue) {
    return queue != NULL ? queue->stream.device : NULL;
}

void *mpsx_queue_native(const mpsx_queue *queue) {
    return queue != NULL ? queue->stream.native : NULL;
}
