/* An open device. */
#ifndef MPSX_CORE_DEVICE_H
#define MPSX_CORE_DEVICE_H

#include <sys/queue.h>

#include "core/backend.h"
#include "core/error.h"

TAILQ_HEAD(mpsx_submission_list, mpsx_submission);

struct mpsx_device {
    const mpsx_backend *backend;
    int32_t index;
    char id[24]; /* such as "cuda:1" */
    mpsx_device_info info;
    mpsx_queue *queue;
    mpsx_queue *transfer_queue; /* host reads of views go here, so as not to wait for other work */
    _Atomic int64_t allocated_bytes;
    bool is_orphaned; /* a GPU in a forked child */

    /* Under the core's lock, oldest first. */
    struct mpsx_submission_list running, unreported;
    /* Unreported failures for which the list had no room. Reporting them ends a round. */
    struct {
        int64_t count;
        uint64_t rounds_ended;
        mpsx_status status;
        mpsx_text message;
    } overflow;
};

mpsx_status mpsx_fail_orphaned(const char *kind);

static inline mpsx_status mpsx_device_check(const mpsx_device *device) {
    return device->is_orphaned ? mpsx_fail_orphaned(device->backend->kind) : MPSX_OK;
}

#endif
