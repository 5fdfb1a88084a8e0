#include "core/unreported.h"

#include "core/lock.h"

/* Each holds its recording, and so its arrays, to tell which host reads it concerns. */
enum { MAX_LISTED = 64 };

void mpsx_keep_failure(mpsx_submission *failed) {
    mpsx_device *device = failed->device;
    int32_t count = 0;
    mpsx_submission *listed;
    TAILQ_FOREACH (listed, &device->unreported, link) {
        if (listed->recording_id == failed->recording_id) {
            return;
        }
        count++;
    }
    if (count < MAX_LISTED) {
        mpsx_submission_use(failed);
        TAILQ_INSERT_TAIL(&device->unreported, failed, link);
        return;
    }
    failed->overflow_round = device->overflow.rounds_ended + 1;
    device->overflow.count++;
    device->overflow.status = failed->status;
    device->overflow.message = failed->message;
}

/* Which failures a caller is to hear of: a recording's, a host access's, or all. */
typedef struct {
    uint64_t recording_id;
    const mpsx_memory *memory;
} audience;

static bool concerns(const mpsx_submission *failed, audience listener) {
    if (listener.recording_id != 0) {
        return failed->recording_id == listener.recording_id;
    }
    return listener.memory == NULL ||
           (failed->has_committer && pthread_equal(failed->committer, pthread_self())) ||
           mpsx_recording_writes(failed->recording, listener.memory);
}

/* Takes them all off the list, and gives the first. It returns with the lock held. */
static mpsx_status lock_and_take(mpsx_device *device, audience listener, mpsx_text *message) {
    mpsx_status status = MPSX_OK;
    for (;;) {
        mpsx_lock();
        mpsx_submission *failed = TAILQ_FIRST(&device->unreported);
        while (failed != NULL && !concerns(failed, listener)) {
            failed = TAILQ_NEXT(failed, link);
        }
        if (failed == NULL) {
            return status;
        }
        if (status == MPSX_OK) {
            status = failed->status;
            *message = failed->message;
        }
        TAILQ_REMOVE(&device->unreported, failed, link);
        mpsx_submission_leave_and_unlock(failed);
    }
}

mpsx_status mpsx_report_outcome(mpsx_submission *submission) {
    mpsx_device *device = submission->device;
    mpsx_text message;
    mpsx_status status =
        lock_and_take(device, (audience){.recording_id = submission->recording_id}, &message);
    if (submission->overflow_round > device->overflow.rounds_ended) {
        submission->overflow_round = 0;
        device->overflow.count--;
    }
    mpsx_unlock();
    if (status != MPSX_OK) {
        return mpsx_fail(status, "%s", message.text);
    }
    status = submission->status;
    return status == MPSX_OK ? status : mpsx_fail(status, "%s", submission->message.text);
}

mpsx_status mpsx_report_failures(mpsx_device *device, const mpsx_memory *memory) {
    mpsx_text message;
    mpsx_status status = lock_and_take(device, (audience){.memory = memory}, &message);
    if (device->overflow.count > 0) {
        if (status == MPSX_OK) {
            status = device->overflow.status;
            message = device->overflow.message;
        }
        device->overflow.count = 0;
        device->overflow.rounds_ended++;
    }
    mpsx_unlock();
    return status == MPSX_OK ? status : mpsx_fail(status, "%s", message.text);
}
