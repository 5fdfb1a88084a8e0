/* An executor: an open device with its back end, its own queues and its submissions. */
#pragma once

#include <sys/queue.h>

#include "core/runtime/backend.h"

TAILQ_HEAD(mpsx_submission_list, mpsx_submission);

typedef struct {
    mpsx_device device;
    const mpsx_backend *backend;
    mpsx_queue *queue;
    mpsx_queue *transfer_queue; /* host reads of views go here, so as not to wait for other work */

    /* Under the core's lock, oldest first. */
    struct mpsx_submission_list running, unreported;
    /* Failures that did not fit in `unreported`. A round lasts until they are next reported. */
    struct {
        int64_t count;
        uint64_t rounds_ended;
        mpsx_status status;
        mpsx_text message;
    } overflow;
} mpsx_executor;

/* Every device is the first member of an executor. */
static inline mpsx_executor *mpsx_executor_of(mpsx_device *device) {
    return (mpsx_executor *)device;
}

static inline const mpsx_backend *mpsx_backend_of(mpsx_device *device) {
    return mpsx_executor_of(device)->backend;
}
