#include "core/runtime/queue.h"

#include <stdlib.h>

#include "core/base/lock.h"
#include "core/base/references.h"

/* Enough for about 100,000 commands. Larger storage goes back to the system. */
enum { LARGEST_SPARE_BYTES = 64 << 20 };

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
    mpsx_status status = mpsx_backend_of(device)->open_stream(&queue->stream, wrap);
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
        mpsx_backend_of(queue->stream.device)->close_stream(&queue->stream);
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

mpsx_queue *mpsx_device_queue(mpsx_device *device) {
    return device != NULL ? mpsx_executor_of(device)->queue : NULL;
}

mpsx_status mpsx_recording_create(mpsx_queue *queue, mpsx_recording **result) {
    static _Atomic uint64_t last_id;
    mpsx_recording *recording = atomic_exchange(&queue->spare, NULL);
    if (recording == NULL && (recording = calloc(1, sizeof *recording)) == NULL) {
        return mpsx_fail_host_memory();
    }
    mpsx_add_reference(&queue->references);
    recording->queue = queue;
    recording->device = queue->stream.device;
    recording->id = atomic_fetch_add_explicit(&last_id, 1, memory_order_relaxed) + 1;
    atomic_init(&recording->references, 1);
    *result = recording;
    return MPSX_OK;
}

void mpsx_recording_release(mpsx_recording *recording) {
    if (recording == NULL || !mpsx_drop_reference(&recording->references)) {
        return;
    }
    mpsx_queue *queue = recording->queue;
    mpsx_recording_give_back(recording);
    if (recording->is_compiled && !recording->device->is_orphaned) {
        mpsx_backend_of(recording->device)->free_plan(&queue->stream, recording->plan);
    }
    recording->is_compiled = false;
    mpsx_recording_clear(recording);
    if (recording->calls.capacity + mpsx_ir_capacity(&recording->ir) <= LARGEST_SPARE_BYTES) {
        recording = atomic_exchange(&queue->spare, recording);
    }
    mpsx_recording_free(recording);
    mpsx_queue_release(queue);
}
